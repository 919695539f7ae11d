"""The exercises of labs 13 to 16: kernels that are part of a larger program."""

import numpy as np

from clexplore.labs import rules
from clexplore.labs.access_log import LOCAL, AccessLog
from clexplore.labs.exercise import Exercise, Rule
from clexplore.labs.exercises.data import FEW, TREE_STEPS, by_group, floats, integers, odd
from clexplore.model.inspection import WARP
from clexplore.model.types import Array

_LONGEST_ROW = 40


def _cooled(u: Array, rounds: int) -> Array:
    u = u.astype(float)
    for _ in range(rounds):
        u[1:-1] = (u[:-2] + 2 * u[1:-1] + u[2:]) / 4
    return u


def _partly_sorted(x: Array, rounds: int) -> Array:
    x = x.copy()
    for step in range(rounds):
        pairs = x[step % 2 :]
        pairs[: len(pairs) // 2 * 2].reshape(-1, 2).sort()
    return x


def _placed(chunk: Array, y: Array, first: int) -> Array:
    y = y.copy()
    y[first : first + len(chunk) - 2] = chunk[2:] - chunk[:-2]
    return y


def _ragged_rows(rng: np.random.Generator, n: int) -> dict[str, Array]:
    length = integers(rng, 0, _LONGEST_ROW, n) ** 2 // _LONGEST_ROW + np.int32(1)
    return {
        "length": length,
        "start": np.cumsum(length, dtype=np.int32) - length,
        "order": np.argsort(length, kind="stable").astype(np.int32),
        "values": integers(rng, 1, 100, int(length.sum())),
    }


def _idle_in_rows(access_log: AccessLog, length: Array) -> str | None:
    longest = (max(part) for part in by_group(np.sort(length), WARP))
    # An unrolled loop's remainder adds a few for each warp.
    limit = sum(int(each) + 4 for each in longest)
    sentence = "Warps of 32 work-items make {} requests for values"
    return rules.at_most(access_log, access_log.requests("read", "values"), limit, sentence)


def _idle_in_tree(access_log: AccessLog, num_groups: int) -> str | None:
    """8 requests fill the tree of 256 and 12 add it up, where alternate work-items take 47."""
    made = access_log.requests("write", LOCAL) // num_groups
    return rules.at_most(access_log, made, 32, "A group's warps make {} stores to local memory")


def _not_each(access_log: AccessLog, EACH: int) -> str | None:
    sentence = f"With EACH = {EACH}, a work-item reads {{}} elements of x"
    return rules.at_most(access_log, access_log.widest("read", "x"), EACH + 1, sentence)


EXERCISES = [
    Exercise(
        "cool_rod",
        "Set next[i] to (u[i - 1] + 2 u[i] + u[i + 1]) / 4. The two ends keep their values.",
        sizes={"n": [odd(70, 120), 2, 64], "rounds": [3, 1, 4]},
        inputs=lambda rng, n: {"u": 50 * floats(rng, n), "next": np.full(n, np.nan, np.float32)},
        answer=lambda u, rounds: {"u": _cooled(u, rounds)},
        local_size=64,
        steps=lambda rounds: rounds,
        swap=("u", "next"),
        rules=[rules.shared(u=3 * FEW, next=FEW)],
        hints=[
            "After the swap, u is what next was. What does it hold at the two ends?",
            "Every element of next must be written in every step, even one that does not change.",
            "At i = 0 and i = n - 1, copy u[i] to next[i]. Padding must still do nothing.",
        ],
    ),
    Exercise(
        "odd_even",
        "Put pairs of x in order: (0, 1), (2, 3), … in even steps; (1, 2), (3, 4), … in odd ones.",
        sizes={"n": [odd(70, 120), 2, 64], "rounds": [4, 2, 3]},
        inputs=lambda rng, n: {"x": (rng.permutation(n) if n > 2 else np.r_[1, 0]).astype("i4")},
        answer=lambda x, rounds: {"x": _partly_sorted(x, rounds)},
        global_size=lambda n: n // 2,
        local_size=32,
        steps=lambda rounds: rounds,
        rules=[rules.shared(x=2 * FEW)],
        hints=[
            "Work-item i has one pair. Where does it start in an even step, and in an odd one?",
            "It starts at 2 * i + step % 2. No two pairs overlap, so no second buffer is needed.",
            "A pair exists only if its second element is below n.",
        ],
    ),
    Exercise(
        "halo",
        "Set y[first + i] to chunk[i + 2] - chunk[i] for i below n. Leave the rest of y alone.",
        sizes={"n": [odd(70, 120), 1, 64], "first": [odd(20, 60), 7, 0]},
        inputs=lambda rng, n, first: {
            "chunk": integers(rng, 0, 1000, n + 2),
            "y": integers(rng, 2000, 3000, first + n + 70),
        },
        answer=lambda chunk, y, first: {"y": _placed(chunk, y, first)},
        global_size=lambda n: n,
        local_size=64,
        rules=[rules.shared(chunk=3 * FEW, y=FEW)],
        hints=[
            "There are two indices: one into the chunk, from 0, and one into the whole of y.",
            "chunk[0] is the halo, so the neighbours of element i are chunk[i] and chunk[i + 2].",
            "Without i < n, padding writes into the next chunk's part of y.",
        ],
    ),
    Exercise(
        "running_sums",
        "Add chunk[i], chunk[i + 64], chunk[i + 128], … to sums[i], with 64 work-items.",
        sizes={"n": [odd(600, 700), 5, 128]},
        inputs=lambda rng, n: {"chunk": integers(rng, 1, 100, n), "sums": integers(rng, 1, 99, 64)},
        answer=lambda chunk, sums: {
            "sums": sums + np.pad(chunk, (0, -len(chunk) % 64)).reshape(-1, 64).sum(axis=0)
        },
        global_size=64,
        local_size=64,
        rules=[rules.in_parallel(chunk=24), rules.once("write", "sums")],
        hints=[
            "sums holds what earlier chunks left, so it must be added to, and not replaced.",
            "This is the grid-stride loop of lab 4, with a private total as in lab 6.",
            "Start the total at sums[i], step k from i by get_global_size(0), and store it once.",
        ],
    ),
    Exercise(
        "ragged",
        "Set total[r] to the sum of the length[r] values from values[start[r]], for all n rows.",
        sizes={"n": [odd(230, 256), 1, 64]},
        inputs=_ragged_rows,
        answer=lambda values, start: {"total": np.add.reduceat(values, start)},
        local_size=64,
        rules=[Rule("keep the lanes of each warp busy", _idle_in_rows)],
        hints=[
            "A warp stays in the loop until its longest row is done.",
            "order lists the rows from the shortest to the longest.",
            "Let work-item i do row order[i], and store the sum under that row's own number.",
        ],
    ),
    Exercise(
        "packed_tree",
        "Put the sum of each work-group's elements of x into sums[group].",
        sizes={"n": [odd(700, 760), 1, odd(30, 60)], "group": [256, 256, 8]},
        inputs=lambda rng, n: {"x": integers(rng, 1, 100, n)},
        answer=lambda x, local_size: {"sums": np.array([*map(sum, by_group(x, local_size))])},
        local_size=lambda group: group,
        rules=[
            rules.LOCAL_MEMORY,
            rules.in_parallel(x=FEW, local=TREE_STEPS),
            rules.NO_ATOMICS,
            Rule("keep the working lanes together, so that whole warps can rest", _idle_in_tree),
        ],
        hints=[
            "In the second round, which of the first 32 work-items add? How many warps have work?",
            "Give the additions of each round to the first work-items, with no gaps between them.",
            "Start the gap at half the group, and halve it: if (l < gap) add scratch[l + gap].",
        ],
    ),
    Exercise(
        "any_each",
        "Set y[i] = 3 * x[i] for all n elements, EACH for a work-item, whatever EACH and WG are.",
        sizes={
            "n": [odd(900, 1000), odd(70, 90), 5],
            "EACH": [4, 3, 1],
            "WG": [64, 8, 64],
        },
        inputs=lambda rng, n: {"x": floats(rng, n)},
        answer=lambda x: {"y": 3 * x},
        global_size=lambda n, EACH: -(-n // EACH),
        local_size=lambda WG: WG,
        macros=("EACH", "WG"),
        rules=[Rule("give each work-item at most EACH elements", _not_each), rules.COALESCED],
        hints=[
            "Which numbers in the kernel are really EACH or WG in disguise?",
            "A group covers WG * EACH elements. In pass k, its members take WG that lie together.",
            "Element get_group_id(0) * WG * EACH + k * WG + get_local_id(0), if that is below n.",
        ],
    ),
    Exercise(
        "largest_change",
        "Raise change[0] to the largest difference |after[i] - before[i]| among the n elements.",
        sizes={"n": [odd(300, 400), 1, 65], "floor": [0, 0, 5000]},
        inputs=lambda rng, n, floor: {
            "before": integers(rng, 0, 1000, n),
            "after": integers(rng, 0, 1000, n) * np.int32(2) - np.int32(1001),
            "change": np.array([floor], np.int32),
        },
        answer=lambda before, after, change: {
            "change": np.maximum(change, abs(after - before).max())
        },
        local_size=64,
        rules=[rules.shared(before=FEW, after=FEW), rules.no_lost_updates("max")],
        hints=[
            "Many work-items update one number, as in lab 9.",
            "Testing change[0] and then writing it is two steps, and others can come in between.",
            "atomic_max(change, d) is one step. abs gives an unsigned value, so make d an int.",
        ],
    ),
]
