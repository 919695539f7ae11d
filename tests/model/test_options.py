"""The table of options, and how messages spell them."""

import ast
import re
from typing import get_args

import pytest

from clexplore import Error, Kernel
from clexplore.cell import values
from clexplore.model.plan import FLAGS, Kind
from clexplore.planning import keywords
from tests.support import ROOT, VADD

# These answer only cells and the command line, or hold the table itself.
SPEAK_IN_FLAGS = ("cell", "magics", "labs", "classroom", "cli.py", "doctor.py", "model/plan.py")
SPEAK_IN_FLAGS += ("profiling/cells.py",)


def test_both_readers_know_every_kind():
    assert set(values._READERS) == set(keywords._READERS) == set(get_args(Kind))


def test_no_message_below_the_front_ends_spells_a_flag():
    flag = re.compile("|".join(rf"{flag}\b" for flag in FLAGS if flag.startswith("--")))
    found = []
    for file in (ROOT / "clexplore").rglob("*.py"):
        if not file.relative_to(ROOT / "clexplore").as_posix().startswith(SPEAK_IN_FLAGS):
            nodes = list(ast.walk(ast.parse(file.read_text("utf-8"))))
            docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
            texts = (n for n in nodes if isinstance(n, ast.Constant) and n not in docstrings)
            found += [(file.name, n.value) for n in texts if flag.search(str(n.value))]
    assert found == []


@pytest.mark.parametrize(
    ("line", "options", "as_flag", "as_keyword"),
    [
        ("--local 3 --out c", {"local_size": 3, "out": "c"}, "Add --pad to", "Add pad=True to"),
        ("", {}, "Add --out c for", 'Add out="c" for'),
        ("--out c --repeat 0", {"out": "c", "repeat": 0}, "--repeat needs", "`repeat` needs"),
        ("--out c --show d", {"out": "c", "show": "d"}, "--show d:", 'show="d":'),
        ("--out c --flops m", {"out": "c", "flops": lambda m: m}, "--let m=...", 'let={"m": ...}'),
    ],
)
def test_each_caller_is_answered_in_its_own_spelling(
    notebook, cpu, line, options, as_flag, as_keyword
):
    data = {"a": [0.0] * 8, "b": [0.0] * 8, "n": 8}
    notebook.set(**data)
    assert as_flag in notebook.fails(f"%%clkernel --global 8 {line}{VADD}", Error)
    with pytest.raises(Error) as caught:
        Kernel(VADD, device=cpu).run(data, 8, **options)
    assert as_keyword in str(caught.value) and "--" not in str(caught.value)
    assert str(caught.value) == "\n  ".join([caught.value.problem, *caught.value.remedies])
