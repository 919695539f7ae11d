"""The reader of Oclgrind's text."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clexplore.analysis.faults import reports
from clexplore.analysis.simulator import Simulator, sample_order
from tests.analysis.check_kernels import FENCE, Case

EVERY_FAULT = Case(
    f"""float p[2], unset;
    p[l] = a[i - 1];
    ints[0] = i;
    if (l) {FENCE}
    out[i] = unset;""",
    size=3,
    local=3,
)


@pytest.fixture(scope="module")
def text(simulator):
    launch = EVERY_FAULT.launch(simulator)
    with Simulator(launch, {"DATA_RACES": "1", "UNINITIALIZED": "1"}) as oclgrind:
        return oclgrind.run(sample_order(launch.ndrange, 1), 120).stderr


def test_real_reports_are_read(text):
    found = {report.kind: report for report in reversed(reports.parse(text))}
    assert set(found) == {"access", "index", "race", "divergence", "uninitialized"}
    access, index, race = found["access"], found["index"], found["race"]
    assert (access.writes, access.size, access.space) == (False, 4, "global")
    assert reports.split_address(access.address, "global")[1] == -4
    assert (index.index, index.size, index.space, index.writes) == (2, 2, "private", True)
    assert (index.actors[0].local_id, index.actors[0].line) == ((2, 0, 0), 5)
    assert [actor.line for actor in race.actors] == [6, 6]
    assert race.actors[0].local_id != race.actors[1].local_id
    assert (found["divergence"].arrived, found["divergence"].actors[0].line) == (2, 7)


@settings(max_examples=120)
@given(data=st.data())
def test_damaged_text_never_breaks_the_reader(text, data):
    lines = text.split("\n")
    noise = st.one_of(
        st.text(max_size=20), st.sampled_from(["9" * 5000, "\t", "\n", "0x", "(", "٣"])
    )
    for _ in range(data.draw(st.integers(1, 12))):
        at = data.draw(st.integers(0, len(lines) - 1))
        cut = data.draw(st.integers(0, len(lines[at])))
        lines[at] = data.draw(
            st.one_of(
                st.sampled_from(lines),
                st.just(lines[at][:cut]),
                noise.map(lambda more, line=lines[at], cut=cut: line[:cut] + more + line[cut:]),
            )
        )
    for report in reports.parse("\n".join(lines)):
        assert len(report.actors) >= 1 + (report.kind == "race")
        assert 0 <= report.address < 2**64
        assert all(actor.group is None or len(actor.group) == 3 for actor in report.actors)


@settings(max_examples=300)
@given(data=st.data())
def test_text_cut_short_gives_only_true_reports(text, data):
    found = reports.parse(text[: data.draw(st.integers(0, len(text)))])
    assert found == reports.parse(text)[: len(found)]


@given(st.integers(1, 2**14), st.integers(-(2**40), 2**40))
def test_an_address_belongs_to_the_nearest_buffer(buffer, offset):
    assert reports.split_address((buffer << 48) + offset, "global") == (buffer, offset)
