"""Grades every right and wrong answer of tests/labs/answers.py on one device.

Set CLEXPLORE_SIMULATOR=0 to grade without Oclgrind. Some answers write outside their arrays, so
do not aim this at a GPU that others use.
"""

import sys
from pathlib import Path

from common import report, start

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.labs.answers import ANSWERS, misjudged


def main():
    device, names = start(__doc__, ANSWERS)
    mistakes = 0
    for name in names:
        for each in misjudged(name, device=device, seed=None):
            mistakes += 1
            print(each, flush=True)
    total = sum(len(ANSWERS[name]) + 1 for name in names)
    report("verdicts", f"{total - mistakes} of {total} right", "all", not mistakes)


if __name__ == "__main__":
    main()
