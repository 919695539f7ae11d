"""Magic line pastes back to the same launch."""

import numpy as np
import pytest

from tests.explorer.driving import move, pasted, words

SOURCE = """
kernel void k(global long *x, int n) {
#ifdef FLAG
    x[get_global_id(0)] = n + sizeof(SEED) + sizeof(T) + SQUARE(3) + EMPTY 1 + sizeof(F);
#endif
}"""


def assert_pastes_back(notebook, explorer):
    explorer.measurer.look(explorer.exploration.setting)
    data = explorer.measurer.data
    notebook.ok(pasted(explorer) + " --as again" + SOURCE)
    again, launch = notebook["again"], data.prepared.launch
    assert again.ok and again.ndrange == launch.ndrange
    assert again.launch.program.options == launch.program.options
    assert again.outputs["x"].tolist() == data.outputs["x"].tolist() and again.outputs["x"].any()


def test_from_a_cell(notebook, from_cell):
    explorer = from_cell(
        "--global 8 --local 2 -D FLAG -D EMPTY= -D SEED=[0x10, 0x9E3779B9]"
        ' -D T=[char, unsigned int] -D "SQUARE(v)=((v) * (v))" -D F=1.5f'
        " --let n=list(np.arange(2, 4)) --out x --expect x.all()",
        SOURCE,
    )
    for name in ("SEED", "T", "n"):
        move(explorer, explorer.inputs.named[name], 1)
    assert "0x9e3779b9" in pasted(explorer)
    assert_pastes_back(notebook, explorer)
    move(explorer, explorer.inputs.global_sliders[0], 4)
    assert "covers 50" in words(explorer.readout)
    assert_pastes_back(notebook, explorer)


@pytest.mark.parametrize("number", [np.float32(0.1), np.float64(0.1), float("inf")])
def test_from_python(notebook, opened, number):
    defines = {"FLAG": None, "EMPTY": "", "SEED": np.int64(7), "T": "uint", "F": number}
    defines["SQUARE(v)"] = "((v) * (v))"
    explorer = opened(SOURCE, {"n": np.int32(5)}, np.int64(8), 2, defines=defines, out="x")
    assert_pastes_back(notebook, explorer)
