"""The exercises of labs 6 to 9: memory, and work-items that work together."""

import numpy as np

from clexplore.labs import rules
from clexplore.labs.access_log import AccessLog, first_touches, largest_class
from clexplore.labs.exercise import Exercise, Rule
from clexplore.labs.exercises.data import FEW, TREE_STEPS, by_group, floats, integers, odd


def _bins_updated_often(access_log: AccessLog) -> str | None:
    """An exchange that is tried again, or an atomic that only reads, is not another update."""
    updates = [
        first_touches(rows) if verb == "cmpxchg" else rows
        for verb, rows in access_log.atomics("bins")
        if verb != "load"
    ]
    keys = [
        np.concatenate(key) for key in zip(*((r.offset, r.group) for r in updates), strict=True)
    ]
    most = largest_class(*keys) if updates else 0
    return rules.at_most(access_log, most, 1, "A group updates one of them {} times")


EXERCISES = [
    Exercise(
        "row_sums",
        "Add up each of the h rows of m, which are w long, into sums.",
        sizes={"w": [odd(10, 20), 1, 5], "h": [odd(35, 60), 33, 1]},
        inputs=lambda rng, w, h: {"m": floats(rng, h, w)},
        answer=lambda m: {"sums": m.sum(axis=1)},
        global_size=lambda h: h,
        local_size=32,
        rules=[rules.once("write", "sums"), rules.shared(sums=FEW, m=20 * FEW)],
        hints=[
            "sums[y] is in global memory, and the loop reads and writes it on every pass.",
            "A variable declared inside the kernel is private, and lives in a register.",
            "Add into a float that starts at 0, and store it after the loop.",
        ],
    ),
    Exercise(
        "polynomial",
        "Set y[i] = c[0] + c[1] x[i] + c[2] x[i]² + …, up to the coefficient c[terms - 1].",
        sizes={"n": [odd(70, 100), 1, 33], "terms": [6, 9, 1]},
        inputs=lambda rng, n, terms: {"x": floats(rng, n), "c": floats(rng, terms)},
        answer=lambda x, c: {"y": np.polyval(c[::-1].astype(float), x)},
        local_size=32,
        rules=[rules.once("read", "x"), rules.once("write", "y"), rules.shared(x=FEW, y=FEW)],
        hints=[
            "Read x[i] into a private variable before the loop.",
            "Horner's rule needs no powers: c0 + x * (c1 + x * (c2 + …)).",
            "Start with a sum of 0, and go from c[terms - 1] down to c[0]: sum = sum * x + c[k].",
        ],
    ),
    Exercise(
        "coalesce",
        "Set y[i] = x[i] + 1 for all n elements, with 64 work-items.",
        sizes={"n": [odd(1000, 1200), 5, 65]},
        inputs=lambda rng, n: {"x": floats(rng, n)},
        answer=lambda x: {"y": x + 1},
        global_size=64,
        local_size=64,
        rules=[rules.COALESCED, rules.in_parallel(x=36, y=36)],
        hints=[
            "On the first pass of the loop, which elements do work-items 0, 1 and 2 touch?",
            "They should touch elements 0, 1 and 2: deal the elements out like cards.",
            "Start at get_global_id(0), and step by get_global_size(0).",
        ],
    ),
    Exercise(
        "transpose",
        "Write the transpose of m, which has h rows and w columns, into t.",
        sizes={"w": [64, odd(67, 80), 1], "h": [32, odd(35, 60), 33]},
        inputs=lambda rng, w, h: {"m": floats(rng, h, w)},
        answer=lambda m: {"t": m.T},
        global_size=lambda w, h: (w, -(-h // 32) * 8),
        local_size=(32, 8),
        rules=[
            rules.in_parallel(m=8, t=8, local=16),
            rules.LOCAL_MEMORY,
            rules.COALESCED,
            rules.NO_BANK_CONFLICTS,
        ],
        hints=[
            "Start from the lab's kernel. It uses n where you need w in some places, h in others.",
            "t has w rows and h columns, so its rows are h long.",
            "Guard the read with the bounds of m, and the write with those of t. "
            "Every work-item must still reach the barrier.",
            "Rows of 33 floats put the elements of one column of the tile in 32 different banks.",
        ],
    ),
    Exercise(
        "group_max",
        "Put the largest of each work-group's elements of x into largest[group].",
        sizes={"n": [odd(700, 760), 1, odd(500, 600)], "group": [256, 256, 7]},
        inputs=lambda rng, n: {"x": -floats(rng, n)},
        answer=lambda x, local_size: {"largest": np.array([*map(max, by_group(x, local_size))])},
        local_size=lambda group: group,
        rules=[
            rules.LOCAL_MEMORY,
            rules.in_parallel(x=FEW, local=TREE_STEPS),
            rules.no_lost_updates("min", "max"),
        ],
        hints=[
            "Padding must not win. The data may be negative, so 0 will not do: use -INFINITY.",
            "One work-item that loops over its whole group leaves the rest idle: use a tree. "
            "Halving loses an element whenever the number still in play is odd.",
            "Keep `live`, the number in play, and let kept = (live + 1) / 2. Work-item l takes in "
            "scratch[l + kept] if that is below live. Then a barrier, and live = kept.",
        ],
    ),
    Exercise(
        "exclusive_scan",
        "Set before[i] to the sum of the elements of x that come before i in its work-group.",
        sizes={"n": [odd(300, 400), 1, odd(50, 70)], "group": [256, 256, 24]},
        inputs=lambda rng, n: {"x": integers(rng, 1, 100, n)},
        answer=lambda x, local_size: {
            "before": np.concatenate([np.cumsum(part) - part for part in by_group(x, local_size)])
        },
        local_size=lambda group: group,
        rules=[
            rules.LOCAL_MEMORY,
            rules.in_parallel(x=FEW, before=FEW, local=TREE_STEPS),
            rules.NO_ATOMICS,
        ],
        hints=[
            "Start from the lab's scan, whose sums include each work-item's own element.",
            "Each round reads a neighbour, waits at a barrier, writes, and waits again.",
            "The exclusive sum is the inclusive one less your own element.",
        ],
    ),
    Exercise(
        "count_above",
        "Add to count[0] the number of elements of x that are greater than limit.",
        sizes={"n": [odd(200, 400), 1, 65]},
        inputs=lambda rng, n: {
            "x": integers(rng, 0, 10, n),
            "limit": int(rng.integers(2, 6)),
            "count": integers(rng, 0, 50, 1),
        },
        answer=lambda x, limit, count: {"count": count + np.count_nonzero(x > limit)},
        local_size=64,
        rules=[rules.shared(x=FEW), rules.no_lost_updates()],
        hints=[
            "count[0]++ is a read, an addition and a write, and others can come in between.",
            "atomic_inc does all three as one step. It takes a pointer.",
            "count already points at count[0]: atomic_inc(count).",
        ],
    ),
    Exercise(
        "digits",
        "Add to bins[d] how many of the n numbers in x end in the decimal digit d.",
        sizes={"n": [odd(600, 700), 1, odd(30, 60)], "group": [256, 256, 4]},
        inputs=lambda rng, n: {"x": integers(rng, 0, 10**6, n), "bins": np.zeros(10, np.int32)},
        answer=lambda x: {"bins": np.bincount(x % 10, minlength=10)},
        local_size=lambda group: group,
        rules=[
            rules.LOCAL_MEMORY,
            rules.in_parallel(x=FEW, local=2 * TREE_STEPS),
            Rule("update each global bin at most once for each group", _bins_updated_often),
            rules.no_lost_updates(),
        ],
        hints=[
            "Three phases, with a barrier between them: clear, count, and add to the global bins.",
            "Local memory starts with rubbish in it, and a group may have fewer than 10 members.",
            "To share out 10 bins in a group of any size: "
            "for (int d = get_local_id(0); d < 10; d += get_local_size(0)).",
        ],
    ),
]
