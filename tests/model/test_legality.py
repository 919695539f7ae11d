import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clexplore import Kernel, LaunchError
from clexplore.engine import programs
from clexplore.engine.session import DeviceSession
from clexplore.model.launch import Launch, Memory
from clexplore.model.legality import GroupRules
from clexplore.model.ndrange import NDRange
from clexplore.model.program import Program

COUNT = "__kernel void count(__global int *total) { atomic_inc(total); }"


def refusal(device, *sizes, source=COUNT, **options):
    with pytest.raises(LaunchError) as caught:
        Kernel(source, device=device).run({"total": np.zeros(1, np.int32)}, *sizes, **options)
    return str(caught.value)


def test_a_size_that_does_not_divide_names_the_rule_pad_and_divisors(cpu):
    assert refusal(cpu, 1000, 64).splitlines() == [
        "local size 64 does not divide global size 1000 in dimension 0.",
        "  Add pad=True to launch 1024 work-items (the kernel must then test i < n),",
        "  or use a local size that divides 1000: 40, 50, 100, 125.",
    ]


def test_too_large_a_group_is_set_against_the_limit(device):
    message = refusal(device, (256, 256), (128, 128))
    assert "16,384 work-items" in message
    assert f"limit is {device.max_work_group_size:,}" in message
    assert "Legal local sizes nearby" in message


@pytest.mark.parametrize(
    ("sizes", "options", "words"),
    [
        ((0,), {}, "no work-items"),
        (((4, -1),), {}, "no work-items"),
        (((2, 2, 2, 2),), {}, "1, 2 or 3"),
        ((8, 0), {}, "1 or more"),
        ((8, 0), {"pad": True}, "1 or more"),
        (((8, 8), 4), {}, "such as local_size=(8, 8)"),
        (((8, 8), 4), {"pad": True}, "has 2 dimensions"),
        ((8,), {"offset": (1, 1)}, "for each dimension"),
        ((8,), {"offset": -1}, "0 or more"),
        (((2**40, 2**40),), {}, "size_t"),
    ],
)
def test_malformed_ranges_are_refused(cpu, sizes, options, words):
    assert words in refusal(cpu, *sizes, **options)


def test_a_required_size_is_used_without_local_and_defended_against_one(device):
    source = "__attribute__((reqd_work_group_size(32, 1, 1))) " + COUNT
    run = Kernel(source, device=device).run({}, 64, out={"total": 1}, repeat=1)
    assert (run.ndrange.local_size, run.ndrange.num_groups) == ((32,), (2,))
    assert run.outputs["total"] == [64]
    assert "reqd_work_group_size is 32" in refusal(device, 64, 16, source=source)


def test_too_much_local_memory_is_refused_with_both_sizes(device):
    kernel = Kernel("kernel void k(local float *t) { t[get_local_id(0)] = 1; }", device=device)
    with pytest.raises(LaunchError, match=rf"64(\.0)? MiB.*{device.local_mem_bytes:,} bytes"):
        kernel.run({"t": 2**24}, 8, 8)


def test_too_much_constant_memory_is_refused(cpu):
    kernel = Kernel("kernel void k(constant char *t, global char *o) { *o = *t; }", device=cpu)
    with pytest.raises(LaunchError, match="__global const"):
        kernel.run({"t": np.zeros(cpu.constant_mem_bytes + 1, np.int8)}, 1, out="o")


def test_padding_rounds_each_dimension_up():
    ndrange = NDRange.of((10, 7), (4, 7), pad=True)
    assert (ndrange.global_size, ndrange.num_groups, ndrange.padding) == ((12, 7), (3, 1), 14)


@st.composite
def ranges(draw):
    dimensions = draw(st.integers(1, 3))
    local = tuple(draw(st.sampled_from([1, 3, 16, 128])) for _ in range(dimensions))
    size = tuple(n * draw(st.integers(1, 2)) + draw(st.sampled_from([0, 0, 0, 1])) for n in local)
    return NDRange.of(size, local)


@settings(max_examples=40)
@given(ndrange=ranges())
def test_legality_agrees_with_the_driver(device, ndrange):
    build = programs.build(device, Program(COUNT))
    rules = GroupRules.of(device, build.signatures[0], build.program)
    total = Memory(np.zeros(1, np.int32))
    launch = Launch(device, build.program, build.signatures[0], ndrange, (total,))
    try:
        rules.check(ndrange)
    except LaunchError:
        for offered in rules.nearest(ndrange.global_size, ndrange.local_size, pad=False):
            rules.check(NDRange.of(ndrange.global_size, offered))
        with (
            DeviceSession(device) as session,
            pytest.raises(LaunchError, match="refused the launch"),
        ):
            session.execute(launch)
    else:
        with DeviceSession(device) as session:
            session.execute(launch)
            assert session.collect(launch).changed[total] == [math.prod(ndrange.global_size)]
