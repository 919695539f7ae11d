import numpy as np
import pytest

from clexplore import ArgumentError, Kernel
from tests.support import device_of

SOURCE = """
#define AT (int2)(get_global_id(0), get_global_id(1))
#define INDEX (get_global_id(1) * get_global_size(0) + get_global_id(0))
kernel void read(read_only image2d_t picture, global float4 *o) {
    o[INDEX] = read_imagef(picture, AT);
}
kernel void count(read_only image2d_t counts, global uint4 *o) {
    o[INDEX] = read_imageui(counts, AT);
}
kernel void invert(read_only image2d_t from, write_only image2d_t to) {
    write_imagef(to, AT, 1.0f - read_imagef(from, AT));
}
kernel void signs(write_only image2d_t signed_out) { write_imagei(signed_out, AT, (int4)(-3)); }
kernel void sample(read_only image2d_t picture, sampler_t s, float2 at, global float *o) {
    *o = read_imagef(picture, s, at).x;
}
kernel void volume(read_only image3d_t v, global float *o) {
    *o = read_imagef(v, (int4)(3, 2, 1, 0)).x;
}
"""
RGB = np.random.default_rng(0).integers(0, 256, (3, 5, 3), np.uint8)


def run(device, name, size=(5, 3), out="o", **args):
    return Kernel(SOURCE, name, device=device).run(args, size, out=out, repeat=1).outputs


def test_an_rgb_picture_is_padded_to_rgba_and_normalised(device):
    pixels = run(device, "read", picture=RGB)["o"]
    np.testing.assert_allclose(pixels[..., :3], RGB / 255, atol=1e-6)
    assert (pixels[..., 3] == 1).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_a_grey_image_reads_as_its_red_channel(device, dtype):
    grey = np.arange(15, dtype=dtype).reshape(3, 5)
    assert run(device, "read", picture=grey)["o"][2, 1].tolist() == [11, 0, 0, 1]


def test_the_reading_function_chooses_the_channel_type(device):
    assert np.array_equal(run(device, "count", counts=RGB)["o"][..., :3], RGB)


def test_written_images_come_back_in_the_form_they_were_given(device):
    inverted = run(device, "invert", out=(), to=np.zeros_like(RGB), **{"from": RGB})["to"]
    np.testing.assert_array_equal(inverted, 255 - RGB, strict=True)
    fresh = run(device, "invert", out="to", **{"from": RGB})["to"]
    np.testing.assert_allclose(fresh[..., :3], 1 - RGB / 255, atol=1e-6)
    assert run(device, "signs", out="signed_out")["signed_out"].tolist() == [[[-3] * 4] * 5] * 3


@pytest.mark.parametrize(
    ("sampler", "at", "value"),
    [
        (None, (9, 0.5), 10),
        ("linear", (1, 0.5), 5),
        ("CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST", (9, 0.5), 0),
        ("normalized repeat", (1.75, 0.5), 10),
    ],
)
def test_samplers(device, sampler, at, value):
    given = {"s": sampler} if sampler else {}
    picture = np.array([[0, 10]], np.float32)
    assert run(device, "sample", 1, picture=picture, at=at, **given)["o"] == pytest.approx([value])


def test_volumes_are_read_and_written(device):
    assert run(device, "volume", 1, v=np.arange(24.0).reshape(2, 3, 4))["o"] == [23]
    source = """#pragma OPENCL EXTENSION cl_khr_3d_image_writes : enable
    kernel void k(write_only image3d_t v) {
        int4 at = (int4)(get_global_id(0), get_global_id(1), get_global_id(2), 0);
        write_imagef(v, at, convert_float4(at));
    }"""
    written = Kernel(source, device=device).run({}, (4, 3, 2), out="v", repeat=1).outputs["v"]
    assert (written.shape, written[1, 2, 3].tolist()) == ((2, 3, 4, 4), [3, 2, 1, 0])


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ({"picture": np.zeros(4)}, "height, width"),
        ({"picture": np.zeros((2, 2, 5))}, "1 to 4 channels"),
        ({"picture": np.zeros((1, 10**6))}, "limit"),
        ({"picture": RGB, "s": "blurry"}, "nearest or linear"),
        ({"picture": RGB, "s": "repeat"}, "normalized"),
    ],
)
def test_bad_images_and_samplers_are_refused(cpu, args, words):
    with pytest.raises(ArgumentError, match=words):
        run(cpu, "sample", 1, at=(0, 0), **args)


@pytest.mark.parametrize("declaration", ["read_only pipe int p", "read_only image1d_t p"])
def test_other_handles_get_a_clear_refusal(declaration):
    kernel = Kernel(
        f"kernel void k({declaration}) {{}}", device=device_of("intel"), options="-cl-std=CL2.0"
    )
    with pytest.raises(ArgumentError, match="cannot make an argument of this type"):
        kernel.run({"p": np.zeros(4)}, 1)
