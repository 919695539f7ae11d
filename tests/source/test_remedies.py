"""Each remedy is given for its mistake, and what it says makes the kernel build."""

import re
from dataclasses import replace

import numpy as np
import pytest

from clexplore import BuildError, Kernel, OptionError
from clexplore.model.program import Source
from clexplore.source.includes import assemble
from clexplore.source.messages import diagnostics
from clexplore.source.remedies import REMEDIES


def kernel(body="", before="", parameters=""):
    return f"{before}\nkernel void NAME(global float *p, int n{parameters}) {{\n{body}\n}}"


def whole(advice):
    """The code that the advice quotes."""
    return re.findall("`(.*?)`", advice)[-1]


# The wrong source, the part to change, and what takes its place: text, or a function of the advice.
MISTAKES = {
    "options": (kernel(before="--out p"), "--out p", whole),
    "string literals": ('"kernel void NAME(int n) {}\\n"', r'"|\\n', ""),
    "C library": (kernel(before="#include <stdio.h>"), "#include.*", ""),
    "host header": (kernel(before="#include <CL/cl.h>"), "#include.*", ""),
    "header": (kernel(before='#include "mine.h"'), "^", ""),
    "rand": (kernel("uint r = rand(); p[0] = r;"), r"uint r = rand\(\);", whole),
    "malloc": (kernel("float *t = malloc(16);"), r"\*t = malloc\(16\)", "t[4]"),
    "C memory": (kernel("memset(p, 0, 16);"), "memset.*", "for (int j = 0; j < 4; j++) p[j] = 0;"),
    "assert": (kernel("assert(n > 0);"), "assert.*", whole),
    "host type": (kernel("cl_float4 f = 1;"), "cl_float4", whole),
    "CUDA atomic": (kernel("atomicAdd((global int *)p, 1);"), "atomicAdd", whole),
    "constructor": (kernel("float2 v = make_float2(1, 2);"), r"make_float2\(", whole),
    "pointer to a pointer": (kernel(parameters=", global int **q"), r"\*\*", "*"),
    "pointer variable": (kernel("float *row = p + n;"), "(?=float .row)", "__global "),
    "function pointer": (kernel("float (*f)(float);"), r"float \(.*", ""),
    "long atomic": (kernel("atomic_add((global long *)p, 1L);"), "atomic_add", whole),
    "no dimension": (kernel("n = get_global_id();"), r"get_global_id\(\)", whole),
    "C function": (kernel("p[0] = sqrtf(p[0]);"), "sqrtf", whole),
    "C type": (kernel("uint32_t u = 1;"), "uint32_t", whole),
    "macro": (kernel("p[0] = SIZE;"), "^", ""),
    "bool parameter": (kernel(parameters=", bool on"), "bool", "uchar"),
    "size_t parameter": (kernel(parameters=", size_t m"), "size_t", "ulong"),
    "pointer parameter": (kernel(parameters=", int *q"), r"int \*q", "__global int *q"),
    "helper's pointer": (kernel("f(p);", "void f(float *q) {}"), r"(?<=void f\()", "__global "),
    "returned value": ("kernel int NAME(int n) { }", "kernel int", "kernel void"),
    "vector format": (kernel('printf("%.1v4f", (float4)(1));'), r"%\.1v4f", whole),
    "scalar format": (kernel('printf("%d", (int2)(1));'), "%d", whole),
    "float atomic": (kernel("float v = 1; atomic_add(p, v);"), r"atomic_add\(p, v\);", whole),
    "abs": (kernel("p[0] = abs(p[0]);"), "abs", whole),
    "mixed arguments": (kernel("p[0] = max(p[0], 0);"), r", 0\)", ", 0.0f)"),
    "integer argument": (kernel("p[0] = sqrt(n);"), r"\(n\)", "((float)n)"),
    "float remainder": (kernel("p[0] = p[1] % p[2];"), r"p\[1\] % p\[2\]", "fmod(p[1], p[2])"),
    "vector cast": (kernel("float4 f = 1; int4 i = (int4)f;"), r"\(int4\)f", "convert_int4(f)"),
    "local in a helper": (
        kernel("g();", "void g(void) { local int t[4]; }"),
        r"(?s)g\(void\) { local int t\[4\]; }(.*)g\(\)",
        r"g(local int *t) {}\1local int t[4]; g(t)",
    ),
    "local in a block": (kernel("if (n) { local int t; }"), r"(if \(n\) {) (.*;)", r"\2 \1"),
    "local initialiser": (kernel("local int t = 0;"), " = 0;", "; if (!get_local_id(0)) t = 0;"),
    "local of run-time size": (
        kernel("__local float t[n];"),
        r"\) {\n.*",
        lambda advice: f", {re.findall('`(.*?)`', advice)[0]}) {{",
    ),
    "array of run-time size": (kernel("float t[n];"), r"\[n\]", "[SIZE]"),
    "program-scope variable": (kernel("p[0] = c;", "const int c = 1;"), "const", "__constant"),
    "bare barrier": (kernel("barrier();"), r"barrier\(\)", whole),
    "reserved word": (kernel("int local = 1;"), "local", "lid"),
    "nesting": (kernel("{" * 2100 + "}" * 2100), "{{+}}+", ""),
    "undefined function": (kernel("h();", "void h(void);"), r"h\(void\);", "h(void) {}"),
}
# No compiler at hand need give these, so their messages are written out.
ELSEWHERE = {
    "no double": ("use of type 'double' requires cl_khr_fp64", (), "p[0] = 1.0f;", ""),
    "static variable": ("variables in function scope cannot be declared static", (), "int c;", ""),
    "no half": (
        "declaring variable of type 'half' is not allowed",
        (),
        "vstore_half(1.0f, 0, (global half *)p);",
        "",
    ),
    "half": (
        "declaring variable of type 'half' is not allowed",
        ("cl_khr_fp16",),
        "half h = 1;",
        "#pragma.*",
    ),
    "recursion": (
        "f calls itself, and OpenCL C has no recursion",
        (),
        "for (; n; n--) p[0] *= n;",
        "",
    ),
}
WORDS = {remedy.name: remedy.advice for remedy in REMEDIES}


def advice_for(device, source):
    """The lines of the error or the warnings, less the compiler's own."""
    try:
        built = Kernel(source, device=device).built.build
    except BuildError as error:
        return " ".join(s for s in error.remedies if not re.match(r"[ \d]*\||line \d+: error", s))
    return " ".join(warning.hint for warning in built.warnings)


def test_every_remedy_has_its_case():
    assert sorted([*MISTAKES, *ELSEWHERE]) == sorted(WORDS)


def test_each_mistake_gets_its_own_remedy_and_following_that_builds(device, tmp_path, monkeypatch):
    mended, missed = [], {}
    for index, (name, (source, wrong, right)) in enumerate(MISTAKES.items()):
        source = source.replace("NAME", f"k{index}")
        advice = advice_for(device, source)
        with monkeypatch.context() as patch:
            patch.setattr(
                "clexplore.source.remedies.REMEDIES", [r for r in REMEDIES if r.name == name]
            )
            patch.setattr("clexplore.engine.programs.remembered", lambda *_: None)
            own = advice_for(device, source)
        if not (own and own in advice):
            missed[name] = advice
            continue
        text = right if isinstance(right, str) else right(own).replace("\\", "\\\\")
        mended.append(re.sub(wrong, text, source))
    # A GPU's compiler may accept what the standard forbids, and then there is nothing to advise.
    assert {name: advice for name, advice in missed.items() if advice or device.kind != "gpu"} == {}
    for name, (message, extensions, body, quoted) in ELSEWHERE.items():
        log, other = f"input.cl:1:1: error: {message}", replace(device, extensions=extensions)
        (found,) = diagnostics(log, assemble(Source("x")), other)
        assert found.hint == WORDS[name]
        if set(extensions) <= set(device.extensions):
            source = kernel(body, re.search(quoted, found.hint)[0])
            mended.append(source.replace("NAME", "k_" + name.replace(" ", "_")))
    (tmp_path / "mine.h").write_text("")
    settings = {"device": device, "include_dirs": tmp_path, "defines": {"SIZE": 4}}
    adding = Kernel("\n".join(mended), f"k{list(MISTAKES).index('float atomic')}", **settings)
    assert not [each for each in adding.built.build.warnings if "format" in each.message]
    run = adding.run({"p": np.zeros(1, np.float32), "n": 0}, 4096, repeat=1)
    assert run.outputs["p"][0] == 4096


def test_a_missing_built_in_gets_an_option_that_works_or_is_said_to_be_lacking(device):
    source = "kernel void k(global int *y) {\n y[0] = work_group_reduce_add(1); }"
    with pytest.raises(BuildError, match="line 2") as caught:
        Kernel(source, device=device, options="-cl-std=CL1.2")
    if option := re.search(r'Add options="(.*)"', str(caught.value)):
        Kernel(source, device=device, options=option[1])
        return
    assert "This device lacks work_group_reduce_add" in str(caught.value)
    with pytest.raises(BuildError, match=r"(?s)line 2.*This device lacks") as caught:
        Kernel(source, device=device, options="-cl-std=CL2.0")
    assert "_Z" not in str(caught.value)


def test_options_on_a_second_line_and_pasted_literals_are_named(notebook):
    cell = "%%clkernel --global n\n\n--let n=4 --out y\nkernel void k(global int *y) {}"
    message = notebook.fails(cell, OptionError)
    assert message.startswith("line 3 holds options") and "//% --let n=4 --out y" in message
    cell = '%%clkernel\n"kernel void k(global int *y) {\\n"\n"}\\n"'
    for start in ("", "const char *source =\n"):
        pasted = cell.replace("\n", f"\n{start}", 1)
        assert "remove the quotes" in notebook.fails(pasted, BuildError)


@pytest.mark.parametrize("before", ["", "\n\n", "%%time\n", "\n%%capture\n\n%%time\n"])
def test_lines_are_numbered_as_in_the_editor(notebook, before, monkeypatch):
    seen = []
    monkeypatch.setattr(
        "clexplore.magics.session.make_plan", lambda _, s, __: seen.append(s) or 1 / 0
    )
    notebook.run(before + "%%clkernel\n\nkernel void k() { oops; }")
    assert assemble(seen[0]).lines.index("kernel void k() { oops; }") == before.count("\n") + 2


def test_an_error_under_an_outer_magic_has_the_editors_line(notebook):
    assert "line 4: error" in notebook.fails("\n%%time\n%%clkernel\nvoid f() { oops; }", BuildError)


def test_source_too_deep_for_the_compilers_stack_is_named(cpu):
    with pytest.raises(BuildError, match=r"(?s)line 3.*nested too deeply"):
        Kernel(kernel("p[0] = " + "- " * 200_000 + "1;").replace("NAME", "k"), device=cpu)
