"""The worker takes a whole schedule in one message, and replays it for timing."""

import numpy as np
import pytest

from clexplore import KernelFault, KernelTimeout
from clexplore.engine import programs, protocol
from clexplore.engine.session import DeviceSession
from clexplore.engine.supervisor import Worker
from clexplore.model.launch import Launch, Memory, Value
from clexplore.model.ndrange import NDRange
from clexplore.model.program import Program
from clexplore.model.schedule import Copy, Fill, Read, Schedule, Step
from clexplore.model.trace import Launches
from tests.support import needs_endless_loops

PROGRAM = Program("""
kernel void twice(global int *x) { x[get_global_id(0)] *= 2; }
kernel void add(global const int *x, global int *y) { y[get_global_id(0)] += x[get_global_id(0)]; }
kernel void poke(volatile global int *x, long at) { while (at < 0 && x[0] >= 0) {} x[at] = 1; }
""")


def launch(device, name, *arguments, size=64, timeout_s=10):
    (signature,) = (s for s in programs.build(device, PROGRAM).signatures if s.name == name)
    return Launch(device, PROGRAM, signature, NDRange.of((size,)), arguments, timeout_s)


def ints(values):
    return Memory(np.array(np.broadcast_to(values, 64), np.int32))


def test_two_kernels_share_a_buffer_and_are_replayed_from_the_same_inputs(device, monkeypatch):
    x, y = ints(np.arange(64)), ints(100)
    steps = Step(launch(device, "twice", x)), Step(launch(device, "add", x, y))
    schedule, sent, request = Schedule(device, steps), [], Worker.request
    monkeypatch.setattr(Worker, "request", lambda *a: sent.append(type(a[1])) or request(*a))
    with DeviceSession(device) as session:
        session.execute(schedule)
        assert sent == [protocol.Execute]
        session.collect(schedule)
        sent.clear()
        samples = session.sample(schedule, 5)
        assert sent == [protocol.Sample] and len(samples) == 5 and min(samples)[0] > 0
        first, second = Launches(session.trace(schedule))
        assert (first.kernel, second.kernel) == ("twice", "add") and first.end_ns <= second.start_ns
        changed = session.collect(schedule).changed
    assert (changed[x] == 2 * np.arange(64)).all() and (changed[y] == changed[x] + 100).all()


def test_steps_on_other_queues_wait_for_the_buffers_that_they_use(device):
    x, y = ints(0), ints(0)
    turn = [
        Step(Copy(x, y), 1),
        Step(launch(device, "twice", y), 2),
        Step(launch(device, "add", y, x), 0),
        Step(Fill(y, np.int32(-1).tobytes()), 1),
    ]
    schedule = Schedule(
        device, (Step(Fill(x, np.int32(1).tobytes())), *turn * 12, Step(Read(x), 2))
    )
    with DeviceSession(device) as session:
        session.execute(schedule)
        session.sample(schedule, 2)
        kinds = session.trace(schedule).column("kind").tolist()
        changed = session.collect(schedule).changed
    assert kinds[-5:] == ["copy", "kernel", "kernel", "fill", "download"]
    assert (changed[x] == 3**12).all() and (changed[y] == -1).all()


@pytest.mark.parametrize(
    ("at", "kind", "words"),
    [(64, KernelFault, r"x\[64\]"), (2**40, KernelFault, "crashed"), (-1, KernelTimeout, "0.3 s")],
)
def test_a_failure_names_its_step(cpu, at, kind, words):
    if kind is KernelTimeout:
        needs_endless_loops(cpu)
    x, limit_s = ints(0), 0.3 if kind is KernelTimeout else 60
    good = Step(launch(cpu, "twice", x))
    bad = Step(launch(cpu, "poke", x, Value(np.array(at, np.int64)), size=1, timeout_s=limit_s))
    schedule = Schedule(cpu, (good, Step(Read(x)), good, good, bad, good))
    with DeviceSession(cpu) as session, pytest.raises(kind, match=words) as caught:
        session.execute(schedule)
    assert caught.value.step == 3 and "poke (step 3)" in str(caught.value)
