import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clexplore import BuildError, Error, Kernel, OptionError
from clexplore.model.program import Source
from clexplore.source.cleaning import without_comments
from clexplore.source.includes import assemble, read_source
from clexplore.source.messages import diagnostics

CLEAN = "// café\nkernel void k(global int *x) {\n    x[0] = 7 - 2;\n}\n"


def answer(kernel):
    return kernel.run({}, 1, out="x", repeat=1).outputs["x"][0]


def build_error(device, source, **settings):
    with pytest.raises(BuildError) as caught:
        Kernel(source, device=device, **settings)
    return str(caught.value)


@pytest.mark.parametrize(
    "saved",
    [
        *(
            CLEAN.encode(e)
            for e in ("utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32", "latin-1")
        ),
        *(CLEAN.replace("\n", end).encode() for end in ("\r\n", "\r", "\r\r\n")),
        CLEAN.rstrip().encode(),
        CLEAN.encode() + b"\x1a",
    ],
)
def test_a_file_saved_in_any_ordinary_way_is_the_clean_file(tmp_path, saved):
    (tmp_path / "k.cl").write_bytes(saved)
    assert assemble(read_source(tmp_path / "k.cl")).text.rstrip() == CLEAN.rstrip()


@pytest.mark.parametrize(
    ("saved", "code"),
    [
        (b"", ""),
        (b"int\xa0a;", "int a;"),
        (b"int a;\x1a", "int a;"),
        (b"kernel void k(global int *x) {}\0", "kernel void k(global int *x) {}"),
        ("int a;".encode("utf-16-le"), "int a;"),
        ("\ufeffint a;".encode("utf-32-be"), "int a;"),
        ("f(\u201ca\u201d,\xa07 \u2013 \u2018b\u2019);".encode("cp1252"), "f(\"a\", 7 - 'b');"),
        ("int a; // 日本語のコメント、表示\nint b;".encode("shift_jis"), "int a; int b;"),
        ("int a; /* 矩阵乘法 */ int b;".encode("gbk"), "int a; int b;"),
        ("int a; // умножение матриц\nint b;".encode("koi8-r"), "int a; int b;"),
        (b"// \x81\xff\nint a = 7 \x96 2;", "int a = 7 - 2;"),
        pytest.param(
            b"// padding\n" * 30_000 + "int a = 7 \u2212 2;".encode(), "int a = 7 - 2;", id="late"
        ),
    ],
)
def test_code_survives_whatever_its_comments_are_written_in(tmp_path, saved, code):
    (tmp_path / "k.cl").write_bytes(saved)
    text = assemble(read_source(tmp_path / "k.cl")).text
    assert without_comments(text, keep_literals=True).split() == code.split()


@pytest.mark.parametrize("saved", [b"\x7fELF\2\1\1\0\0\0\0\0abc", bytes(range(256)) * 4])
def test_a_binary_is_refused(tmp_path, saved):
    (tmp_path / "k.cl").write_bytes(saved)
    with pytest.raises(BuildError, match="not a text file"):
        read_source(tmp_path / "k.cl")


def test_characters_from_slides_are_mended_outside_strings(cpu):
    pasted = "kernel\u00a0void k(global in\u200bt *x) {\n x[0] = 7 \u2212 2;\n"
    pasted += "printf(\u201c%d \u2212\u201d, x[0]); }"
    run = Kernel(pasted, device=cpu).run({}, 1, out="x", repeat=1)
    assert run.printed == "5 \u2212"
    assert "Mended minus sign (U+2212) on line 2." in run.notes
    assert "Mended curly quotes on line 3." in run.notes


def test_a_character_that_cannot_be_mended_is_named(cpu):
    message = build_error(cpu, "kernel void k(global int *x) {\n x[0] = 1 \u2297 2; }")
    assert "line 2" in message and "circled times (U+2297)" in message


def test_kernel_in_a_comment_is_no_kernel(cpu):
    assert Kernel("/* __kernel void old(int a) {} */\n" + CLEAN, device=cpu).name == "k"


def test_includes_in_a_folder_with_a_space_follow_edits_and_keep_their_lines(device, tmp_path):
    folder = tmp_path / "my kernels"
    folder.mkdir()
    (folder / "k.cl").write_text(
        '#include "common.h"\nkernel void k(global int *x) { *x = VALUE; }'
    )
    for value in (1, 2):
        (folder / "common.h").write_text(f"#pragma once\n#define VALUE {value}")
        assert answer(Kernel.from_file(folder / "k.cl", device=device)) == value
    (folder / "common.h").write_text("#define VALUE 1\n\nint broken(void) { return oops; }\n")
    message = build_error(device, (folder / "k.cl").read_text(), include_dirs=folder)
    assert message.startswith("common.h line 3: error:")


def test_include_rules(cpu, tmp_path):
    (tmp_path / "a.h").write_text(
        '#ifndef A\n#define A\n#include "b.h"\nint a(void) { return 1; }\n#endif'
    )
    (tmp_path / "b.h").write_text(
        '#pragma once\n#include "a.h" /* back\n */\nint b(void) { return 2; }'
    )
    source = """#include <a.h>
    #define B_H "b.h"
    #include B_H
    // #include "commented.h"
    #ifdef NEVER
    #include "absent.h"
    #endif
    #include <pyopencl-complex.h>
    kernel void k(global int *x) { *x = a() + b() + cfloat_real(cfloat_new(4, 0)); }"""
    assert answer(Kernel(source, device=cpu, options=["-I", str(tmp_path)])) == 7
    message = build_error(cpu, source, include_dirs=tmp_path, defines={"NEVER": 1})
    assert (
        "line 6: error: cannot find the include file absent.h" in message
        and 'include_dirs="DIR"' in message
    )


def test_limits_on_size_and_depth(tmp_path):
    (tmp_path / "self.h").write_text('#include "self.h"')
    with pytest.raises(BuildError, match="32 deep"):
        assemble(Source('#include "self.h"', folder=tmp_path))
    for level in range(30):
        (tmp_path / f"{level}.h").write_text(f'#include "{level + 1}.h"\n' * 2)
    for text in ('#include "0.h"', " " * (4 * 2**20 + 1)):
        with pytest.raises(BuildError, match="4 MB"):
            assemble(Source(text, folder=tmp_path))


def test_unreadable_files_are_explained(tmp_path):
    (tmp_path / "vadd.cl").write_bytes(b"\x7fELF\0\1\2\3\4\5\6\7")
    with pytest.raises(OptionError, match=r"Did you mean vadd\.cl"):
        Kernel.from_file(tmp_path / "vad.cl")
    with pytest.raises(BuildError, match="not a text file"):
        Kernel.from_file(tmp_path / "vadd.cl")


def test_an_error_is_shown_once_with_a_caret_and_no_path(device):
    source = "kernel void k(global int *x) {\n    /* é */ x[0] = TILE;\n}"
    assert build_error(device, source, defines={"T": "unsigned int"}).splitlines() == [
        "line 2: error: use of undeclared identifier 'TILE'",
        "     2 |     /* é */ x[0] = TILE;",
        "       |                    ^",
        '  If TILE is a macro, define it: defines={"TILE": ...}',
    ]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("\nkernel void k(size_t n) {}", ["line 2", "Use uint or ulong"]),
        ("\nkernel void k(bool on) {}", ["line 2", "Use int or uchar"]),
        ("kernel void k(float *x) {}", ["line 1", "Write __global"]),
        ("void f(int);\nkernel void k() { f(1); }", ["f is called but never defined"]),
        ("kernel void k() {\n int a = 1;\n\n", ["line 2", "expected '}'"]),
        ("int f(void) { return 1; }", ["no kernel"]),
        (
            "\n__global__ void k(float *x) { x[threadIdx.x] = 1; }",
            ["line 2", "CUDA", "__kernel", "get_local_id(0)"],
        ),
    ],
)
def test_common_mistakes_get_a_remedy(device, source, words):
    message = build_error(device, source)
    assert all(word in message for word in words), message
    assert ".cl" not in message


def test_a_bad_build_option_is_named(device):
    assert "-cl-bogus. Check `options`" in build_error(device, CLEAN, options="-cl-bogus")


def test_double_on_a_device_without_it_says_what_to_use(cpu):
    from dataclasses import replace

    program = assemble(Source("kernel void k(double x) {}", first_line=2))
    log = "input.cl:2:15: error: use of type 'double' requires cl_khr_fp64 support"
    (found,) = diagnostics(log, program, replace(cpu, extensions=()))
    assert (found.excerpt.line, "Use float" in found.hint) == (2, True)


@pytest.mark.parametrize(
    ("body", "is_write_only"),
    [
        ("x[0] = 1; x[1] = 2;", True),
        ("x[0] += 1;", False),
        ("x[0] = x[1];", False),
        ("x[x[0] = 1] = 2; atomic_inc(x);", False),
        ("global int *p = x; p[0]++;", False),
        ("if (x[0] == 1) x[1] = 2;", False),
        ("\n#define BUMP x[0]++\n x[1] = 1; BUMP;", False),
    ],
)
def test_only_a_buffer_that_is_provably_never_read_is_write_only(cpu, body, is_write_only):
    kernel = Kernel(f"kernel void k(global int *x) {{ {body} }}", device=cpu)
    assert kernel.signature.parameters[0].write_only == is_write_only


PIECES = [
    "#include",
    " ",
    '"a.h"',
    "<b.h>",
    '"',
    "\n",
    "/*",
    "*/",
    "//",
    "\\",
    "#pragma once",
    "M",
    "#define M ",
    "..",
    "/",
    "\0",
    "x" * 300,
]


@settings(max_examples=300)
@given(
    texts=st.lists(
        st.lists(st.sampled_from(PIECES) | st.text(max_size=2)).map("".join), min_size=3, max_size=3
    )
)
def test_the_include_resolver_gives_a_program_or_an_error_for_any_text(tmp_path_factory, texts):
    folder = tmp_path_factory.getbasetemp()
    for name, text in zip(("a.h", "b.h"), texts, strict=False):
        (folder / name).write_bytes(text.encode(errors="replace"))
    with contextlib.suppress(Error):
        program = assemble(Source(texts[2], folder=folder), include_dirs=[folder])
        assert len(program.lines) == len(program.origins)
