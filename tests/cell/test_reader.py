import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clexplore import OptionError
from clexplore.cell.reader import read, source_options
from clexplore.cell.values import make_plan
from clexplore.model.plan import FLAGS
from clexplore.model.program import Source
from clexplore.planning.scope import Scope, Undecided

SOURCE = Source("kernel void k() {}")


def pairs(*lines):
    return [(given.flag, given.text) for given in read(*lines)]


def plan(line, **variables):
    return make_plan(read(line), SOURCE, variables)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            "--global (n, n) --local 16 --pad",
            [("--global", "(n, n)"), ("--local", "16"), ("--pad", "")],
        ),
        ("--global n - 1 --offset -1", [("--global", "n - 1"), ("--offset", "-1")]),
        ("--arg s={'a': ' --pad '} --quiet", [("--arg", "s={'a': ' --pad '}"), ("--quiet", "")]),
        (
            "--expect c=f(a, --b) -DX=1 -I inc",
            [("--expect", "c=f(a, --b)"), ("-D", "X=1"), ("-I", "inc")],
        ),
        ("--expect c=a * -D --pad", [("--expect", "c=a * -D"), ("--pad", "")]),
        ("--arg x= -offset", [("--arg", "x= -offset")]),
        ('-o "-cl-std=CL2.0 -D A" --global=8', [("-o", '"-cl-std=CL2.0 -D A"'), ("--global", "8")]),
        ("-o -cl-mad-enable --pad", [("-o", "-cl-mad-enable"), ("--pad", "")]),
        ("--global 8  # it's --not an option", [("--global", "8")]),
        ("--file Bob's (1).cl --pad", [("--file", "Bob's (1).cl"), ("--pad", "")]),
        ("\u2013global\u00a016\u00d716", [("--global", "16x16")]),
    ],
)
def test_a_value_runs_to_the_next_option(line, expected):
    assert pairs(line) == expected


def test_option_lines_of_the_source():
    source = (
        '//% --local [1,\n  //%  2]\n/*\n//% --pad\n*/ char *s = "//% --cold"; //% --quiet\n//%% x'
    )
    assert pairs(*source_options(source)) == [("--local", "[1,   2]")]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--globl 8", "Did you mean --global?"),
        ("--global_size 8", "Did you mean --global?"),
        ("--block 8", "Did you mean --local?"),
        ("-global 8", "Did you mean --global?"),
        ("-cl-fast-relaxed-math", '-o "-cl-fast-relaxed-math"'),
        ("--global", "needs a value"),
        ("--global --pad", "needs a value"),
        ("--pad yes", "takes no value"),
        ("--global (8, 8", "never closed"),
        ("--global 8)", "closes nothing"),
        ("--arg s='x", "never closed"),
        ("--global 1 +", "not a Python expression"),
        ("--global 1,000,000", "1_000_000"),
        ("--arg x", "NAME=EXPR"),
        ("--as 3d", "name for a Python variable"),
        ("--inspect trafic", "Did you mean traffic?"),
        ("--out c --arg c=1", "Keep one"),
        ("--file k.cl", "source here too"),
    ],
)
def test_mistakes_say_what_to_type(line, words):
    with pytest.raises(OptionError) as caught:
        plan(line)
    assert words in str(caught.value)


@pytest.mark.parametrize("text", ["16x16", "16,16", "(16, 16)", "16 x 16", "n // 2, 16"])
def test_shapes(text):
    made = plan(f"--global {text}", n=32)
    assert Scope(made).evaluate(made.global_size) == (16, 16)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("X", 1),
        ("X=n * 2", 64),
        ("X=n", 32),
        ("X=float", "float"),
        ("X=1e-5f", "1e-5f"),
        ("X=unsigned int", "unsigned int"),
        ("X='n'", "n"),
        ("X=max(p, q)", "max(p, q)"),
        ("X=", ""),
        ("X=[4, n]", [4, 32]),
        ("X=range(2)", range(2)),
        ("X=[float, 'half', 1.0f]", ["float", "half", "1.0f"]),
    ],
)
def test_a_macro_is_python_where_that_makes_sense_and_c_otherwise(text, value):
    try:
        found = Scope(plan(f"-D {text}", n=32)).named("X")
    except Undecided as undecided:
        found = undecided.options
    assert found == value


WORDS = [
    *FLAGS,
    *"()[]{}'\"=,#\\\n\0-",
    " ",
    " ",
    " ",
    "x",
    "8",
    "'''",
    "lambda",
    "*",
    "--",
    "yield",
]


@settings(max_examples=1500)
@given(
    st.lists(st.sampled_from(WORDS) | st.text(max_size=3), max_size=14), st.sampled_from(["", " "])
)
def test_any_text_gives_a_plan_or_an_option_error(words, separator):
    with contextlib.suppress(OptionError):
        text = separator.join(words)
        assert make_plan(read(text, *source_options(f"//%{text}")), SOURCE, {}).source
