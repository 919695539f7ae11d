"""Loops and pipelines in the explorer: the scrubber, and play."""

import numpy as np

import clexplore
from tests.explorer.driving import COUNT, HALVE, enter, move, pasted, press, settled, words


def test_the_scrubber_shows_each_step_of_a_loop(notebook, from_cell):
    notebook.set(u=np.zeros(4, np.int32))
    line = "--global [4] --local [2, 4] --let n=[5, 3] --steps n --swap u,next --out next --show u"
    explorer = from_cell(f"{line} --until step>9", COUNT)
    slider = explorer.scrubber.slider
    assert "time of all steps" in words(explorer.readout) and slider.value == 4
    assert "value 15 15 15 15" in words(explorer.result)
    for step, total in ((1, 3), (3, 10), (0, 1), (2, 6)):
        move(explorer, slider, step)
        assert f"value {total} {total} " in words(explorer.result)
        assert f"Step {step}: count" in words(explorer.result)

    # The replay's data goes with the worker, and must not be taken for the original inputs.
    explorer.exploration.film._frames.clear()
    explorer.exploration.film._replay._session.worker.stop()
    enter(explorer, "step", "3")
    assert "value 10 10 " in words(explorer.result)

    explorer.tabs.selected_index = 1
    assert "Step 3 (count)" in words(explorer.panes["timeline"])
    explorer.tabs.selected_index = 0
    move(explorer, explorer.inputs.named["n"], 1)
    assert (slider.value, slider.max) == (2, 2) and "value 6 6 " in words(explorer.result)

    seen = []
    explorer.result.observe(lambda _: seen.append(words(explorer.result)), "value")
    explorer.scrubber.play.click()
    settled(explorer, filled=True)
    assert [text.partition("value ")[2].split()[0] for text in seen] == ["1", "3", "6"]
    assert explorer.scrubber.play.description == "Play"

    notebook.set(u=np.zeros(4, np.int32))
    notebook.ok(pasted(explorer) + COUNT)
    assert "--until step>9" in pasted(explorer) and notebook["u"].tolist() == [6] * 4


def test_a_pipeline_has_its_choices_and_its_steps(cpu):
    halve = clexplore.Kernel(HALVE, defines={"F": 2}, device=cpu)

    @clexplore.pipeline
    def total(x, F):
        assert F != 3, "not a power of two"
        while x.size > 1:
            sums = clexplore.zeros(x.size // F, np.int32)
            halve[(sums.size,), (1,)](x, sums)
            x = sums
        return x

    arguments, options = {"x": np.ones(16, np.int32)}, {"expect": {"result": 16}, "repeat": 2}
    explorer = total.explore(arguments, defines={"F": [2, 4, 3]}, synchronous=True, **options)
    try:
        assert "correct" in words(explorer.readout) and "launches 4" in words(explorer.readout)
        assert not explorer.inputs.local_sliders and "value 16" in words(explorer.result)
        move(explorer, explorer.scrubber.slider, 1)
        assert "sums of halve" in words(explorer.result)
        assert "value 4 4 4 4 " in words(explorer.result)
        assert "4 groups of 1 work-item " in words(explorer.panes["overview"])
        press(explorer, "fill")
        assert "★ fastest" in words(explorer.panes["overview"])
        assert "launches 2" in move(explorer, explorer.inputs.named["F"], 1)
        assert pasted(explorer) == 'total.run(args, defines={"F": 4})'
        assert "not a power of two" in move(explorer, explorer.inputs.named["F"], 2)
        assert explorer.scrubber.slider.disabled and not words(explorer.result)
    finally:
        explorer.close()
