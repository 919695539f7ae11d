"""At any moment, each panel is the current choice's own or is marked as being measured."""

import html
import random
import re

from tests.explorer.driving import plain, settled, stops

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
            assert (
                "measuring" in explorer.readout.value and "launches" not in explorer.readout.value
            )
    groups = -(-size // local)
    for name, own_stamp, words in panels:
        assert own_stamp.lower() == "".join(stamp.split()).lower()
        if name == "readout":
            assert f"work-items {size} " in words and f"group size {local} " in words
            assert device.label in words
            assert ("simulation time" in words) <= device.is_simulator
            assert ("launches" in words) <= (not device.is_simulator)
        elif name == "result":
            assert words.endswith(f"value {' '.join([str(1000 * local + add)] * size)}")
        elif name == "overview" and "Each box is a group" in words:
            assert re.search(rf"\b{groups} groups? of {local} work-items", words)
            assert f"Work-group size {local} of" in words
        elif name == "timeline" and (count := re.search(r"(\d+) work-groups? in", words)):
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
