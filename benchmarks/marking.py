"""How long `clexplore mark` takes for a hundred submissions of one lab, on two cores.

Each is the whole notebook, with kernels that no cache has seen; a quarter of the answers are wrong.
`MARKED=10` in the environment marks ten, and scales the time up.
"""

import csv
import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

from common import report, seconds, start

sys.path.insert(0, str(Path(__file__).parents[1]))

from clexplore.labs.copying import shipped_notebooks
from tests.labs.answers import ANSWERS, solution

CLASS, MOST_SECONDS = 100, 300


def submit(lab, path, number):
    """Writes a submission, and gives the status that each of its exercises should get."""
    notebook, statuses = json.loads(lab.read_bytes()), {}
    for cell in notebook["cells"]:
        if found := re.match(r"%%clkernel --exercise exercises\.(\w+)", "".join(cell["source"])):
            name, is_wrong = found[1], (number + len(statuses)) % 4 == 0
            fitting = [a.source(name) for a in ANSWERS[name] if bool(a.finding) == is_wrong]
            fitting += [] if is_wrong else [solution(name)]
            source = fitting[number // 4 % len(fitting)]
            fresh = re.sub(r"__kernel void \w+", rf"\g<0>_{secrets.token_hex(4)}", source)
            cell["source"] = f"%%clkernel\n{fresh}"
            statuses[name] = "failed" if is_wrong else "passed"
    path.write_text(json.dumps(notebook))
    return {"notebook": path.name, **statuses}


def main():
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    labs = {path.stem[:2]: path for path in shipped_notebooks() if path.stem[:2].isdigit()}
    del labs["00"]
    device, chosen = start(__doc__, labs)
    count = int(os.environ.get("MARKED", CLASS))
    # Lab 8's kernels, with their barriers and three group sizes, are the slowest to build.
    for lab in map(labs.get, ["08"] if len(chosen) == len(labs) else chosen):
        with tempfile.TemporaryDirectory() as folder:
            wanted = [submit(lab, Path(folder, f"{n:03}.ipynb"), n) for n in range(count)]
            command = [sys.executable, "-m", "clexplore", "mark", folder, "--jobs", "2"]
            command += ["--device", device.name] if "--device" in sys.argv else []
            elapsed = seconds(lambda c=command: subprocess.run(c, check=True)) * CLASS / count
            got = list(csv.DictReader(Path(folder, "marks.csv").read_text().splitlines()))
        wrong = sum(one != other for one, other in zip(got, wanted, strict=True))
        measured = f"{elapsed:.0f} s for {CLASS}, from {count}; {wrong} rows misjudged"
        report(lab.stem, measured, "under 300 s", elapsed < MOST_SECONDS and not wrong)


if __name__ == "__main__":
    main()
