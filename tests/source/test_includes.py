"""An include gives the header that a compiler would take."""

import numpy as np
import pytest

from clexplore import BuildError, Kernel
from clexplore.model.program import Source
from clexplore.source.includes import assemble

CASES = {
    "chosen by #ifdef": (
        '#ifndef ABSENT\n#define H "one.h"\n#else\n#define H "two.h"\n#endif\n#include H',
        1,
    ),
    "chosen by the driver's macro": (
        '#define H "one.h"\n#if __OPENCL_VERSION__ >= 100\n#undef H\n#define H "two.h"\n#endif\n'
        '#if 0\n#undef H\n#define H "absent.h"\n#endif\n#include H',
        2,
    ),
    "made by STR": ("#define FILE two\n#include XSTR(FILE.h)\n#undef FILE", 2),
    "made of a -D": ("#include XSTR(GIVEN.h)", 1),
    "pasted": (
        '#if 1\n#define H_1 "two.h"\n#else\n#define H_1 "one.h"\n#endif\n'
        "#define PICK(n) H_##n\n#include PICK(1)",
        2,
    ),
    "over two lines": ('#include \\\n  "two.h"', 2),
    "present": ('#if __has_include("two.h")\n#include "two.h"\n#else\n#include "one.h"\n#endif', 2),
    "absent": (
        '#define H "absent.h"\n#if __has_include(H) || __has_include(<absent.h>)\n#include H\n'
        '#elif defined(__has_include)\n#include "one.h"\n#endif',
        1,
    ),
    "in angle brackets": ("#include <one.h>", 3),
    "by itself": ('#include "twice.h"', 4),
}


@pytest.fixture
def headers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other").mkdir()
    for name, value in (("one.h", 1), ("two.h", 2), ("other/one.h", 3)):
        (tmp_path / name).write_text(f"#define VALUE {value}\n")
    (tmp_path / "twice.h").write_text(
        '#ifndef AGAIN\n#define AGAIN\n#include "twice.h"\n#else\n#define VALUE 4\n#endif'
    )
    return tmp_path


def test_each_include_takes_the_header_that_a_compiler_would(device, headers):
    parts = [
        f"{text}\nx[{index}] = VALUE;\n#undef VALUE\n#undef H\n"
        for index, (text, _) in enumerate(CASES.values())
    ]
    source = "#define STR(x) #x\n#define XSTR(x) STR(x)\nkernel void k(global int *x) {\n"
    kernel = Kernel(
        source + "".join(parts) + "}", device=device, include_dirs="other", defines={"GIVEN": "one"}
    )
    got = kernel.run({"x": np.zeros(len(CASES), np.int32)}, 1, repeat=1).outputs["x"]
    assert dict(zip(CASES, got, strict=True)) == {name: right for name, (_, right) in CASES.items()}


def test_include_next_takes_the_header_in_a_later_folder(headers):
    (headers / "first").mkdir()
    (headers / "first/one.h").write_text("#include_next <one.h>\n")
    program = assemble(Source("#include <one.h>"), include_dirs=["first", "other"])
    assert program.text.split() == ["#define", "VALUE", "3"]


def test_cells_follow_edits_and_the_working_folder_but_a_kernel_keeps_its_own(
    notebook, headers, monkeypatch
):
    cell = """%%clkernel --global 1 --out x --repeat 1 -I other
    #define STR(x) #x
    #include STR(one.h)
    kernel void k(global int *x) { *x = VALUE; }"""
    notebook.ok(cell)
    (headers / "one.h").write_text("#define VALUE 5")
    notebook.ok(cell)
    assert notebook["x"][0] == 5
    earlier = notebook["k"]
    monkeypatch.chdir("other")
    notebook.ok(cell.replace(" -I other", ""))
    assert notebook["x"][0] == 3
    assert earlier.run({}, 1, out="x", repeat=1).outputs["x"][0] == 5


def test_marks_leave_the_lines_numbered_and_their_combinations_are_limited(headers):
    text = '#if A\n#define H "one.h" /* open\n*/\n#endif\n#include H\nlast'
    program = assemble(Source(text))
    assert program.excerpt(len(program.lines)).line == 6
    many = "".join(f"#if A\n#define M{n} M{n + 1}\n#endif\n" for n in range(40))
    with pytest.raises(BuildError, match="too many #if branches"):
        assemble(Source(many + "#include M0"))
