"""Every picture of a report is also a plain image."""

import base64
import io
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from clexplore.views import arrays, render, svg
from clexplore.views.blocks import Picture


def decoded(page, kind):
    return [
        base64.b64decode(data) for data in re.findall(rf'data:image/{kind};base64,([^"]*)', page)
    ]


def test_the_image_holds_the_words_of_the_drawing_as_text():
    words = '<b> & data-x="1" \x01'
    drawing = svg.Drawing(100, 20, '"><i>')
    drawing.text(0, 0, words, tip="on hover", data_point="p")
    page = render.page([Picture(drawing.markup)])
    (image,) = decoded(page, r"svg\+xml")
    assert ElementTree.fromstring(image)[-1].text == words.replace("\x01", " ")
    assert b"on hover" not in image and "on hover" in page and "<i>" not in page
    assert "<img" not in render.html([Picture(drawing.markup)])


@pytest.mark.parametrize("levels, channels", [(3, 4), (3, 3), (256, 3), (256, 4)])
def test_a_bitmap_loses_nothing(levels, channels):
    pixels = np.random.default_rng(0).integers(0, levels, (30, 40, channels), np.uint8)[::-1]
    drawing = svg.Drawing(40, 30, "")
    drawing.bitmap(0, 0, 40, 30, pixels)
    (png,) = decoded(drawing.markup(), "png")
    assert (np.asarray(Image.open(io.BytesIO(png)).convert("RGBA"))[..., :channels] == pixels).all()


def test_a_report_with_the_noisiest_array_stays_small():
    noise = np.random.default_rng(0).random((2048, 2048))
    assert len(render.page([arrays.shown("x", noise)])) < 300_000
