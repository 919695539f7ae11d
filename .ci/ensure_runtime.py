"""Makes sure that this environment has an OpenCL runtime, installing one only if none works."""

import json
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

PROJECT = Path(__file__).parents[1]


def working_devices():
    """Asked in a new process, so that a runtime installed a moment ago is seen."""
    script = (
        "import json, clexplore; from clexplore.engine.discovery import build_problem; "
        "print(json.dumps({d.label: d.kind for d in clexplore.devices() if not build_problem(d)}))"
    )
    return json.loads(subprocess.check_output([sys.executable, "-c", script]))


def real_device():
    return next((name for name, kind in working_devices().items() if kind != "simulator"), None)


def install_extra(name):
    command = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--editable",
        f"{PROJECT}[{name}]",
    ]
    subprocess.run(command, check=False)


def install_runtime():
    if sys.platform in ("linux", "win32") and platform.machine() in ("x86_64", "AMD64"):
        print("No OpenCL driver works here. Installing Intel's CPU runtime (850 MB).", flush=True)
        install_extra("cpu")
        if real_device():
            return
    if shutil.which("apt-get") and os.geteuid() == 0:
        print("Installing Debian's PoCL.", flush=True)
        subprocess.run(["apt-get", "update", "-qq"], check=False)
        subprocess.run(["apt-get", "install", "-y", "-qq", "pocl-opencl-icd"], check=False)


def main():
    if not real_device():
        install_runtime()
    found = working_devices()
    if not set(found.values()) - {"simulator"}:
        from clexplore.engine.runtimes import runtime_install_lines

        sys.exit(
            f"No OpenCL runtime works. Install one, then try again:\n  {runtime_install_lines()[0]}"
        )
    if "simulator" not in found.values():
        print("Installing the simulator for --check, where a wheel fits.", flush=True)
        install_extra("check")
    print("OpenCL works:", ", ".join(found))


if __name__ == "__main__":
    main()
