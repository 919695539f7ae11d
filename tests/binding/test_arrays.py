import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from clexplore import ArgumentError, Kernel
from clexplore.model.types import SCALARS

TYPES = [name for name in SCALARS if name != "half"]
SOURCE = "\n".join(
    [
        "typedef float real;",
        *(
            f"kernel void twice_{t}(global {t} *x) {{ x[get_global_id(0)] *= 2; }}"
            for t in (
                "float",
                "int",
                "uint",
                "uchar",
                "float2",
                "float3",
                "float4",
                "float16",
                "double2",
            )
        ),
        *(
            f"kernel void copy_{t}{w}(global const {t}{w} *x, {t}{w} v, global {t}{w} *y)"
            "{ y[0] = v; y[1] = x[0]; y[2] = x[1]; }"
            for t, w in zip(TYPES, ["", 2, 3, 4, 8, 16, "", 3, 3, 2], strict=True)
        ),
        "kernel void set_real(global real *x, real v) { x[0] = v; }",
        "kernel void set_uint(global uint *x, uint v) { x[0] = v; }",
        "kernel void number(global float *x) { x[get_global_id(0)] = get_global_id(0) + 0.5f; }",
        "kernel void some(global float *a, global float *b, global float *c) { b[0] = a[0] + 1; }",
        "kernel void chain(global int *a, global int *b) { a[0] = 5; b[1] = b[0] + 1; }",
        "kernel void halve(global half *x) { vstore_half(vload_half(1, x) / 2, 0, x); }",
        "kernel void rows(global float (*m)[3]) { int i = get_global_id(0); m[i][2] = m[i][0]; }",
        "kernel void raw(global void *p) { ((global uchar *)p)[0] = 7; }",
        "kernel void table(constant int *t, global int *y) { y[0] = t[2]; }",
        "kernel void null(global int *p, global int *y) { y[0] = p ? 1 : 2; }",
        "kernel void cast(global const int *p) { ((global int *)p)[0] = 9; }",
    ]
)


@pytest.fixture(scope="module")
def run(device):
    has_double = "cl_khr_fp64" in device.extensions
    source = "\n".join(line for line in SOURCE.split("\n") if has_double or "double" not in line)

    def launch(name, size=1, out=(), **args):
        if "double" in name and not has_double:
            pytest.skip("needs double precision")
        return Kernel(source, name, device=device).run(args, size, 1, out=out, repeat=1)

    return launch


@pytest.mark.parametrize(("name", "data"), [("float", np.ones(8)), ("int", np.arange(8))])
def test_another_dtype_is_converted_by_value_and_comes_back_as_it_was(run, name, data):
    result = run(f"twice_{name}", 8, x=data)
    assert result.outputs["x"].dtype == data.dtype
    assert result.outputs["x"].tolist() == (2 * data).tolist()
    assert f"x is {data.dtype}, and was converted to {name}32" in result.notes[0]


def test_elements_that_the_kernel_left_keep_their_precision(run):
    assert run("twice_float", x=np.array([1, 0.1])).outputs["x"].tolist() == [2, 0.1]


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("twice_int", np.array([0.5]), ["int *x", "float64", "0.5"]),
        ("twice_int", np.array([1, 2**40]), ["int *x", "int64", "1099511627776 at [1]"]),
        ("twice_int", np.array([2.0**31]), ["2147483648"]),
        ("twice_int", np.array([0.1], np.float32), ["float32 value 0.1 at"]),
        ("twice_int", np.array([np.nan]), ["nan"]),
        ("twice_int", [10**30], ["does not fit int"]),
        ("twice_uint", np.array([-1], np.int32), ["uint", "int32", "-1"]),
        ("twice_float", np.array([1e300]), ["1e+300"]),
        ("twice_float16", np.ones(16, np.float16), ["16 floats", "half"]),
        ("twice_float4", np.ones((4, 3)), ["vectors of 4"]),
        ("twice_float3", np.ones(12), ["(n, 3)"]),
        ("twice_float", np.zeros(0), ["empty"]),
        ("twice_float", 3.0, ["needs an array"]),
        ("twice_float", np.array(["a"]), ["not float numbers"]),
        ("twice_float", [[1], [1, 2]], ["cannot make an array"]),
        ("twice_float", [1, None], ["NoneType"]),
        ("twice_float", np.ma.array([1, 2], mask=[0, 1]), ["mask"]),
        ("twice_float", np.broadcast_to(np.float32(0), 2**45), ["largest allocation"]),
    ],
)
def test_what_does_not_fit_is_refused(run, name, value, words):
    with pytest.raises(ArgumentError) as caught:
        run(name, x=value)
    assert all(word in str(caught.value) for word in words), caught.value


@pytest.mark.parametrize("value", [2, np.int32(2), np.float64(2), np.array(2.0)])
def test_scalars_are_converted_by_value(run, value):
    assert run("set_real", out="x", v=value).outputs["x"].tolist() == [2.0]


@pytest.mark.parametrize("value", [-1, 2**32, 1.5, "7", None, np.ones(2), 1j])
def test_a_scalar_that_does_not_fit_is_refused(run, value):
    with pytest.raises(ArgumentError, match="uint v"):
        run("set_uint", out="x", v=value)


@pytest.mark.parametrize(
    "view",
    [
        np.asfortranarray,
        np.transpose,
        lambda a: a[::2],
        lambda a: a[::-1],
        lambda a: a.astype(">f4"),
    ],
)
def test_the_kernel_sees_c_order(run, view):
    data = view(np.zeros((4, 3), np.float32))
    result = run("number", data.size, x=data).outputs["x"]
    assert result.tolist() == (np.arange(data.size).reshape(data.shape) + 0.5).tolist()
    assert not data.any()


def test_three_component_vectors_are_padded_and_unpadded(run):
    data = np.arange(15, dtype=np.float32).reshape(5, 3)
    assert np.array_equal(run("twice_float3", 5, x=data).outputs["x"], 2 * data)
    assert run("twice_float3", 5, out="x").outputs["x"].shape == (5, 3)


@pytest.mark.parametrize(
    ("name", "dtype"), [("float2", np.complex64), ("double2", complex), ("float2", complex)]
)
def test_complex_arrays_are_two_component_vectors(run, name, dtype):
    result = run(f"twice_{name}", 2, x=np.array([1 + 2j, 3 - 4j], dtype)).outputs["x"]
    assert (result.dtype, result.tolist()) == (dtype, [2 + 4j, 6 - 8j])


def test_flat_data_and_pyopencl_vector_records_fill_vectors(run):
    from pyopencl import cltypes

    assert run("twice_float4", 2, x=np.ones(8)).outputs["x"].tolist() == [2] * 8
    records = np.array([(1, 2, 3, 0)], cltypes.float3)
    assert run("twice_float3", x=records).outputs["x"]["z"] == [6]


def test_only_changed_arrays_are_outputs(run):
    a, b, c = np.ones((3, 2), np.float32)
    outputs = run("some", a=a, b=b, c=c).outputs
    assert list(outputs) == ["b"]
    assert outputs["a"].tolist() == [1, 1]


def test_one_array_for_two_parameters_is_one_buffer(run):
    x = np.zeros(2, np.int64)
    assert run("chain", a=x, b=x).outputs["b"].tolist() == [5, 6]
    assert run("chain", a=x[:], b=x[:]).outputs["b"].tolist() == [5, 6]
    longer = np.zeros(3, np.int32)
    assert "overlap" in run("chain", a=longer[1:], b=longer[:2]).notes[0]


def test_lists_bytes_read_only_arrays_and_pandas_columns_work(run):
    frozen = np.ones(2, np.float32)
    frozen.flags.writeable = False
    for value in ([1.0, 1.0], (1, 1), frozen, pd.DataFrame({"x": [1.0, 1.0]})["x"]):
        assert run("twice_float", 2, x=value).outputs["x"].tolist() == [2, 2]
    assert run("twice_uchar", 2, x=b"\x01\x02").outputs["x"].tobytes() == b"\x02\x04"


def test_half_rows_void_constant_and_null_pointers(run):
    assert run("halve", x=np.array([0, 3], np.float16)).outputs["x"].tolist() == [1.5, 3]
    rows = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert run("rows", 2, m=rows).outputs["m"].tolist() == [[0, 1, 0], [3, 4, 3]]
    assert run("rows", 2, out="m").outputs["m"].shape == (2, 3)
    with pytest.raises(ArgumentError, match=r"rows of float\[3\]"):
        run("rows", 2, m=rows.T)
    assert run("raw", p=np.array([256], np.int32)).outputs["p"].tolist() == [263]
    assert run("raw", out={"p": 2}).outputs["p"].tolist() == [7, 0]
    assert run("table", t=[4, 5, 6], out="y").outputs["y"] == [6]
    assert run("null", p=None, out="y").outputs["y"] == [2]


def test_a_write_through_a_cast_away_const_is_not_lost(run):
    assert run("cast", p=np.zeros(1, np.int32)).outputs["p"] == [9]


def test_every_bad_argument_is_reported_at_once_with_near_names(run):
    with pytest.raises(ArgumentError) as caught:
        run("some", A=np.ones(1), b_data=np.ones(1), c=np.zeros(0))
    lines = str(caught.value).splitlines()
    assert lines[0] == "some has 3 bad arguments."
    assert "Did you mean A?" in lines[1]
    assert "Did you mean b_data?" in lines[2]
    assert "empty" in lines[3]


@settings(max_examples=60)
@given(data=st.data())
def test_values_survive_the_round_trip(run, data):
    copies = [word.split("(")[0] for word in SOURCE.split() if word.startswith("copy_")]
    name = data.draw(st.sampled_from(copies))
    scalar = name[5:].rstrip("0123456789")
    width = name[5 + len(scalar) :]
    shape = (3, int(width)) if width else (3,)
    values = data.draw(arrays.arrays(SCALARS[scalar], shape))
    given_as = values.astype(values.dtype.newbyteorder()) if data.draw(st.booleans()) else values
    result = run(name, out={"y": 3}, v=values[0].tolist(), x=given_as[1:]).outputs["y"]
    np.testing.assert_array_equal(result, values, strict=True)


def test_names_that_are_also_built_in_functions(device):
    source = "kernel void rotate(global int *all, int step, int length) { *all = step * length; }"
    source = source if device.family == "pocl" else source.replace("rotate", "k")
    run = Kernel(source, device=device).run({"step": 2, "length": 3}, 1, out="all", repeat=1)
    assert run.outputs["all"] == [6]
