import os
import time

import numpy as np
import pytest

from clexplore import Kernel
from clexplore.engine import shared, spares
from clexplore.engine.copying import copy_bytes, same_bytes

MIB = 2**20
ADD = """__kernel void add(__global int *x, __global int *y) {
    y[get_global_id(0)] += x[get_global_id(0)]; }"""
needs_memfd = pytest.mark.skipif(not shared.has_memfd(), reason="only files in memory are kept")


class Borrower:
    pass


def test_a_block_comes_back_only_when_its_borrower_is_gone():
    kept, borrower = spares.Spares(), Borrower()
    assert kept.lend("a", "block", 4 * MIB, borrower)
    assert kept.take("a", 4 * MIB) is None
    del borrower
    assert (kept.take("a", 4 * MIB), kept.take("a", 4 * MIB)) == ("block", None)


def test_spares_make_room_for_what_is_new_and_keep_to_their_limit():
    kept = spares.Spares(10 * MIB)
    for key in "abc":
        kept.lend(key, key, 4 * MIB, Borrower())
    assert not kept.lend("huge", "huge", 11 * MIB, Borrower())
    assert kept.take("new", 3 * MIB) is None
    assert [kept.take(key, 4 * MIB) for key in "cba"] == ["c", None, None]


def test_a_spare_is_freed_when_nothing_asks_for_it(monkeypatch):
    monkeypatch.setattr(spares, "KEPT_S", 0.01)
    kept, freed = spares.Spares(), []
    kept.lend("a", type("Block", (), {"__del__": lambda _: freed.append(1)})(), 4 * MIB, Borrower())
    give_up = time.monotonic() + 30
    while not freed and time.monotonic() < give_up:
        time.sleep(0.01)
    assert freed


@needs_memfd
def test_pages_are_not_used_again_while_an_array_lies_in_them():
    ones = np.ones(32 * MIB + 8, np.uint8)
    first = shared.SharedBytes(ones.nbytes, ones)
    home, view = first.segment.home, first.array_like(ones)[-5:]
    first.close()
    second = shared.SharedBytes(ones.nbytes, 2 * ones)
    assert second.segment.home != home and view.tolist() == [1] * 5
    del view
    third = shared.SharedBytes(ones.nbytes, 3 * ones)
    assert third.segment.home == home and third.segment != first.segment
    assert (shared.attach(third.segment) == 3).all()


@needs_memfd
@pytest.mark.filterwarnings("ignore:.*fork")
def test_pages_that_a_forked_child_may_read_are_never_used_again():
    held = shared.SharedBytes(3 * MIB + 1)
    if not (child := os.fork()):
        os._exit(0)
    os.waitpid(child, 0)
    held.close()
    assert shared.SharedBytes(3 * MIB + 1).segment.home != held.segment.home


@pytest.mark.parametrize("size", [5, 8 * MIB, 9 * MIB + 3])
def test_copies_and_comparisons_in_parts_reach_every_byte(size):
    source, copy = np.random.default_rng(0).integers(1, 255, size, np.uint8), np.zeros(size, "u1")
    assert same_bytes(copy, None)
    copy_bytes(copy, source)
    assert (copy == source).all() and same_bytes(copy, source)
    for place in (0, size // 2, size - 1):
        (other := source.copy())[place] += 1
        (one := np.zeros(size, np.uint8))[place] = 1
        assert not same_bytes(copy, other) and not same_bytes(one, None)


def test_a_run_sees_nothing_of_the_last_one_that_had_its_memory(device):
    kernel, runs = Kernel(ADD, device=device), []
    for value in (1, 2, 3):
        x = np.arange(9 * MIB + 1024, dtype=np.int32) * value
        runs.append((x, kernel.run({"x": x}, x.size, out="y", repeat=1).outputs["y"]))
        del runs[:-2]
        assert all(np.array_equal(*pair) for pair in runs)


def test_one_wrong_element_shows_after_many_rows_that_were_right(device):
    source = """__kernel void k(__global int *y, int wrong) {
        y[get_global_id(0)] = get_global_id(0) + (get_global_id(0) == wrong); }"""
    n = 2**21
    places = [-1, -2, -3, -4, -5, n - 1, -6, 0]
    sweep = Kernel(source, device=device).sweep(
        {}, n, 64, out="y", let={"wrong": places}, expect={"y": np.arange(n)}, repeat=1
    )
    assert {row.params["wrong"] for row in sweep.rows if row.status != "ok"} == {n - 1, 0}
