"""The time and peak memory of each lab's Run All, pinned to one CPU as on Binder. Linux only."""

import os
import tempfile
import threading

import psutil
from common import report, seconds, start

from clexplore.labs.copying import shipped_notebooks
from clexplore.labs.maintain import execute

MOST_SECONDS, MOST_BYTES = 60, 1.5e9


def memory_of_children():
    """Proportional set sizes, so that libraries and arrays which processes share count once."""
    total = 0
    for process in psutil.Process().children(recursive=True):
        try:
            total += process.memory_full_info().pss
        except psutil.Error:
            continue
    return total


def measure(path):
    """From the kernel's start to its end, with nothing in any cache."""
    done, peak = threading.Event(), 0

    def watch():
        nonlocal peak
        while not done.wait(0.2):
            peak = max(peak, memory_of_children())

    watcher = threading.Thread(target=watch)
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(XDG_CACHE_HOME=cache, POCL_CACHE_DIR=cache, CLEXPLORE_CACHE_DIR=cache)
        watcher.start()
        try:
            elapsed = seconds(lambda: execute(path))
        finally:
            done.set()
            watcher.join()
    return elapsed, peak


def main():
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    # What binder/start sets for one CPU and 2 GB.
    threads = ("POCL_CPU_MAX_CU_COUNT", "POCL_MAX_PTHREAD_COUNT", "OCLGRIND_NUM_THREADS")
    os.environ.update(dict.fromkeys([*threads, "OPENBLAS_NUM_THREADS", "POCL_MEMORY_LIMIT"], "1"))
    notebooks = {path.stem[:2]: path for path in shipped_notebooks() if path.stem[:2].isdigit()}
    device, chosen = start(__doc__, notebooks)
    os.environ["CLEXPLORE_DEVICE"] = device.name
    for worker in psutil.Process().children():
        worker.kill()  # It only named the device, and is no part of any lab's memory.
    for number in chosen:
        elapsed, peak = measure(notebooks[number])
        is_met = elapsed < MOST_SECONDS and peak < MOST_BYTES
        measured = f"{elapsed:.1f} s, {peak / 1e9:.2f} GB"
        report(notebooks[number].stem, measured, "under 60 s and 1.5 GB", is_met)


if __name__ == "__main__":
    main()
