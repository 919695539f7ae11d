"""The whole product in a real JupyterLab."""

import re

import pytest
from playwright.sync_api import expect

from tests.jupyterlab import jupyterlab
from tests.support import VADD

expect.set_options(timeout=60_000)

CELLS = [
    "%load_ext clexplore\n%cldevice cpu\nimport numpy as np\nn = 10_000\na = b = np.ones(n, 'f4')",
    "%%clkernel --global n --local 64 --pad --out c --expect c=a+b --explore" + VADD,
]
ENDLESS = "\nkernel void k(volatile global int *x) { while (*x >= 0) {} }"


@pytest.fixture(scope="module")
def lab(cpu, chromium, tmp_path_factory):
    with jupyterlab(tmp_path_factory.mktemp("lab"), chromium) as opened:
        opened.open("explore.ipynb", CELLS)
        opened.run_all()
        yield opened


def test_sliders_drive_the_numbers_and_a_saved_notebook_keeps_the_last_picture(lab):
    cell = lab.cell(1)
    readout, local = cell.locator(".clx-readout"), cell.locator(".clx-local-0 .noUi-handle")
    expect(readout).to_contain_text(re.compile(r"group size 64\s+groups 157"))
    local.focus()
    # The second key press shows that a repaint does not take the focus away.
    for size, groups in ((128, 79), (256, 40)):
        lab.page.keyboard.press("ArrowRight")
        expect(readout).to_contain_text(
            re.compile(rf"correct.*µs.*group size {size}\s+groups {groups}", re.S)
        )
    expect(cell.locator(".clx-explorer svg").first.locator("[data-point]")).to_have_count(3)

    cell.get_by_role("checkbox").uncheck()
    expect(readout).to_contain_text("local size 256 does not divide global size 10000")
    cell.locator(".clx-global-0 .noUi-handle").press("ArrowLeft")
    expect(readout).to_contain_text("leaves 5,904 elements of c unwritten")
    cell.get_by_role("button", name="Magic line").press("Enter")
    expect(cell.locator(".clx-explorer pre")).to_contain_text("--global 4096 --local 256")

    snapshot = cell.locator("[class^=clx-snapshot]")
    expect(snapshot).to_contain_text("16 groups of 256")
    expect(snapshot).to_be_hidden()
    saved = lab.save("explore.ipynb").cells[1].outputs[-1].data["text/html"]
    assert "16 groups of 256" in saved and "<svg" in saved


def test_tabs_work_from_the_keyboard(lab):
    lab.cell(1).get_by_role("tab", name="Overview").focus()
    for key in ("ArrowRight", "Enter"):
        lab.page.keyboard.press(key)
    expect(lab.cell(1).locator(".widget-tab-contents > :visible")).to_contain_text(
        "16 work-groups in"
    )
    expect(lab.cell(1).get_by_role("tab", name="Timeline")).to_have_attribute(
        "aria-selected", "true"
    )


def test_the_report_follows_the_theme(lab):
    def brightness():
        colour = (
            lab.cell(1)
            .locator(".clx-explorer svg text")
            .first.evaluate("e => getComputedStyle(e).fill")
        )
        return int(re.findall(r"\d+", colour)[0])

    assert brightness() < 80
    lab.theme("Dark")
    assert brightness() > 200


def test_kernel_cells_are_highlighted_as_opencl_c(lab):
    def colour(index, word):
        token = lab.cell(index).locator(".cm-line span", has_text=re.compile(f"^{word}$")).first
        return token.evaluate("e => getComputedStyle(e).color")

    assert (
        colour(1, "__global")
        == colour(1, "float")
        == colour(0, "import")
        != colour(1, "get_global_id")
    )
    assert lab.cell(1).locator(".cm-content").get_attribute("data-language") == "opencl"
    editor = lab.cell(0).locator(".cm-content")
    editor.fill("%%clkernel\nuint4 x;")
    expect(editor).to_have_attribute("data-language", "opencl")
    editor.fill("x = 1")
    expect(editor).to_have_attribute("data-language", "python")


def test_a_size_that_is_let_moves_the_global_slider_and_its_stops(lab):
    line = "%%clkernel --let n=[64, 1024] --global n --local 8 --out x --explore"
    lab.open("let.ipynb", [CELLS[0], line + "\nkernel void k(global int *x, int n) { *x = n; }"])
    lab.run_all()
    cell = lab.cell(1)
    cell.locator(".clx-pick-n .noUi-handle").press("ArrowRight")
    expect(cell.locator(".clx-global-0 .widget-readout")).to_have_text("1,024")
    expect(cell.locator(".clx-pick-n .noUi-handle")).to_be_focused()
    cell.locator(".clx-global-0 .noUi-handle").press("ArrowLeft")
    expect(cell.locator(".clx-readout")).to_contain_text("work-items 512")


def test_interrupt_stops_an_endless_loop_and_the_next_cell_works(lab):
    lab.open(
        "endless.ipynb",
        [
            CELLS[0],
            "%%clkernel --no-launch" + ENDLESS,
            "%%clkernel --global 1 --out x --timeout 500" + ENDLESS,
            CELLS[1].replace("--explore", ""),
        ],
    )
    lab.page.evaluate("void window.jupyterapp.commands.execute('notebook:run-all-cells')")
    expect(lab.cell(1)).to_contain_text("built, not launched")
    lab.page.wait_for_timeout(1500)
    lab.command("notebook:interrupt-kernel")
    expect(lab.cell(2).locator(".jp-OutputArea")).to_have_text(
        re.compile(r"^\s*Interrupted\. The kernel was stopped")
    )
    lab.select(3)
    lab.command("notebook:run-cell")
    expect(lab.cell(3).locator(".clx-badge")).to_contain_text("correct")
