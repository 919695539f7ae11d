"""At any moment, each panel is the current choice's own or is marked as being measured."""

import html
import random
import re

from tests.explorer.driving import ONES, enter, plain, press, settled, stops, words

SOURCE = """
kernel void k(global int *x, int add) {
    x[get_global_id(0)] = 1000 * get_local_size(0) + add;
}"""


def own_panels(widget):
    """The stamp and the words of each panel that does not say that it is out of date."""
    for panel in widget.value.split('<div class="clx-panel')[1:]:
        if stamp := re.match(r'" data-choice="([^"]*)" data-step="\d*">', panel):
            yield html.unescape(stamp[1]), plain(panel[stamp.end() :])
        else:
            assert "clx-stale" in panel[:12] and "measuring" in panel[:80]


def assert_not_stale(explorer):
    inputs = explorer.inputs
    with explorer._lock:
        size, local, add = inputs.global_sliders[0], inputs.local_sliders[0], inputs.named["add"]
        labels = [each.options[each.index][0] for each in (size, local, add, inputs.device)]
        stamp = "|".join([*labels, str(inputs.pad.value)])
        widgets = {"readout": explorer.readout, "result": explorer.result, **explorer.panes}
        widgets["beside"] = explorer._screen.beside
        panels = [(name, *panel) for name, each in widgets.items() for panel in own_panels(each)]
        size, local, add, device = size.value, local.value, int(labels[2]), inputs.device.value
        if not any(name == "readout" for name, *_ in panels):
            assert re.search("kernel time – (measuring…|not measured)$", words(explorer.readout))
    groups = -(-size // local)
    for name, own_stamp, text in panels:
        assert own_stamp.lower() == "".join(stamp.split()).lower()
        if name == "readout":
            assert f"work-items {size} " in text and f"group size {local} " in text
            assert device.label in text
            assert ("simulation time" in text) <= device.is_simulator
            assert ("launches" in text) <= (not device.is_simulator)
        elif name == "result":
            assert text.endswith(f"value {' '.join([str(1000 * local + add)] * size)}")
        elif name == "overview" and "Each box is a group" in text:
            assert re.search(rf"\b{groups} groups? of {local} work-items", text)
            assert f"Work-group size {local} of" in text
        elif name == "timeline" and (count := re.search(r"(\d+) work-groups? in", text)):
            assert int(count[1]) == groups
    return len(panels)


def test_random_moves_devices_pins_tabs_and_cancels(opened, cpu, simulator):
    chance = random.Random(1)
    options = {"let": {"add": [1, 2, 3]}, "out": "x", "show": "x", "synchronous": False}
    explorer = opened(SOURCE, {}, [8, 16], [2, 4, 8], **options)
    settled(explorer, filled=True)
    inputs = explorer.inputs

    def slide(control):
        control.value = chance.choice(stops(control))

    actions = [
        *[lambda: slide(inputs.local_sliders[0])] * 3,
        lambda: slide(inputs.global_sliders[0]),
        lambda: slide(inputs.named["add"]),
        lambda: explorer.enter({"pick-add": str(chance.randrange(9))}),
        lambda: setattr(inputs.pad, "value", chance.random() < 0.5),
        lambda: setattr(inputs.device, "value", chance.choice([cpu, cpu, simulator])),
        lambda: setattr(explorer.tabs, "selected_index", chance.randrange(2)),
        *(explorer.buttons[name].click for name in ("pin", "cancel", "fill")),
    ]
    seen = 0
    for _ in range(70):
        chance.choice(actions)()
        seen += assert_not_stale(explorer)
        explorer.wait(chance.choice([0, 0, 0.02, 0.25]))
        seen += assert_not_stale(explorer)
        assert "clexplore failed" not in explorer.notice.value, plain(explorer.notice.value)
    explorer.tabs.selected_index = 0
    explorer.tabs.selected_index = 1
    assert "measuring" not in settled(explorer) and seen > 200
    assert assert_not_stale(explorer) == 6


def test_work_that_fails_says_why_and_nothing_waits_for_it(opened, monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("out of luck")

    options = {"defines": {"W": [1, 2]}, "out": "x", "synchronous": False, "budget": 1e-9}
    explorer = opened(ONES, {}, [8], 2, repeat=2, **options)
    press(explorer, "pin")
    for failing, texts, tab in (
        ("evaluation.compare._likenesses", {"local-0": "4"}, 0),
        ("evaluation.evaluator.Evaluator.evaluate", {"local-0": "8"}, 0),
        ("explorer.overview.charts", {"local-0": "2"}, 0),
        ("explorer.settings.first_point", {"pick-W": "2"}, 0),
        ("evaluation.evaluator.Evaluator.inspect", {"pick-W": "1"}, 1),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(f"clexplore.{failing}", fail)
            explorer.enter(texts)
            explorer.tabs.selected_index = tab
            assert explorer.wait(60)
            shown = explorer.readout, explorer.status, explorer.tabs.children[tab]
            assert not re.search("measuring|Working it out", " ".join(map(words, shown))), failing
            assert "out of luck" in words(explorer.notice), failing
    explorer.tabs.selected_index = 0
    assert "launches" in settled(explorer) and not explorer.notice.value


def test_a_range_without_the_watched_work_item_is_measured_all_the_same(opened):
    explorer = opened(ONES, {}, [8, 4], [2], out="x", watch=6, repeat=2)
    press(explorer, "pin")
    readout = enter(explorer, "global-0", "4")
    assert "Not watched" in readout and "the problems differ" in readout
    assert "Not watched" not in enter(explorer, "global-0", "8")
