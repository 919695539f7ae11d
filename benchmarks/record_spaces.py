"""Measures every configuration of three spaces, for search_replays.py to replay.

Each becomes a CSV file beside its kernel. It holds what a sweep itself measures: many launches of
those near the best, and one of a clear loser. A configuration that fails has no time.
"""

import csv
from collections import Counter

from common import start
from tunable import FOLDER, RECORDED

if __name__ == "__main__":
    device, names = start(__doc__, RECORDED)
    for name in names:
        tunable = RECORDED[name]
        sweep = tunable.sweep(device, tunable.data(tunable.n))
        with (FOLDER / f"{name}.csv").open("w", newline="") as file:
            file.write(f"# {device.label}, n = {tunable.n}\n")
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow([*tunable.choices, "ns"])
            for row in sweep.rows:
                time = round(row.median_ns) if row.status == "ok" else ""
                writer.writerow([*row.defines.values(), time])
        statuses = dict(Counter(row.status for row in sweep.rows))
        print(f"{name}: {statuses} in {sweep.duration_s:.1f} s", flush=True)
