"""The whole product in a real JupyterLab. The tests share one page, and run in their order."""

import random
import re

import nbformat
import pytest
from nbconvert import HTMLExporter
from playwright.sync_api import expect

from clexplore.engine import runtimes
from tests.explorer.driving import COUNT, GRID, HALVE, MOODY, ONES
from tests.jupyterlab import jupyterlab
from tests.support import VADD, eventually

expect.set_options(timeout=60_000)

SETUP = f"""%load_ext clexplore
%cldevice cpu
import clexplore, numpy as np
from pathlib import Path
n, u, x = 12, np.zeros(4, "i4"), np.zeros(16, "i4")
a = b = np.ones(n, "f4")
halve = clexplore.Kernel({HALVE!r}, defines=dict(F=2))"""
ADDING = "%%clkernel --global n --local 4 --out c --expect c=a+b" + VADD
DRAWING = """%%clkernel --global [(4, 2)] --local ([2, 1], [2, 1]) --let zoom=[0.5, 2.0]
//% --out o --show o --explore
kernel void draw(global float *o, float zoom) {
    int i = get_global_id(1) * 4 + get_global_id(0);
    o[i] = zoom * i + (get_local_size(0) * get_local_size(1) == 1);
}"""
FAILING = """%%clkernel -D TS=[8, 4, 1] --global [16] --local TS
//% --out x --expect x=1 --explore"""
LOOPING = "%%clkernel --global [4] --local [2] --steps 5 --swap u,next --out next --explore"
PIPELINE = """@clexplore.pipeline
def total(x):
    while x.size > 1:
        sums = clexplore.zeros(x.size // 2, np.int32)
        halve[(sums.size,), (1,)](x, sums)
        x = sums
    return x

total.explore({"x": np.ones(8, np.int32)}, expect={"result": 8})"""
TILING = """%%clkernel -D TS=[1, 2] -D SEED=0x1F -D FLAG --let n=4 --global (n, n)
//% --local (TS, TS) --out o --explore"""
TURNING = """%%clkernel --global [1] --local [1] --let turns=[1, 9999999] --out x --expect x=1
//% --timeout 0.5 --repeat 1 --explore
kernel void k(volatile global int *x, int turns) { for (int i = 1; i <= turns; i++) *x = i; }"""
SIZING = "%%clkernel --let n=[64, 1024] --global n --local [8] --out x --explore"
# The time-out is worked out after the build, just before the launch.
ENDLESS = """%%clkernel --global 1 --out x --timeout (Path("begun").touch() or 500)
kernel void k(volatile global int *x) { while (*x >= 0) {} }"""
CELLS = [
    SETUP,
    ADDING.replace("\n", " --where local_size!=2 --explore\n", 1),
    DRAWING,
    FAILING + MOODY,
    LOOPING + COUNT,
    PIPELINE,
    "%%clkernel --global 16 --local [8, 16] --out x" + MOODY,
]
SPARE = len(CELLS)
"""The first of two empty cells, in which tests run their own."""
HOST = """\
import os
os.environ.update({environment!r})
import numpy as np, pyopencl as cl
listed = [device for platform in cl.get_platforms() for device in platform.get_devices()]
context = cl.Context([each for each in listed if each.name.split() == {name!r}.split()][:1])
source = "__kernel void bump(__global int *x) {{ x[get_global_id(0)] += 1; }}"
"""
PROFILED = """\
%%clprofile --keep bump:2
queue, bump = cl.CommandQueue(context), cl.Program(context, source).build().bump
x = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=np.zeros(256, np.int32))
for _ in range(3):
    bump(queue, (256,), (32,), x).wait()
"""
# At each frame, notes any panel that is not marked and yet speaks of another group size.
WATCH = r"""root => {
    const watch = (window.watch = {frames: 0, stale: []});
    (function look() {
        const size = root.querySelector(".clx-local-0 .widget-readout").textContent;
        const option = root.querySelector("select").selectedOptions[0];
        const device = option.text.replace(/\s/g, " ").split(": ")[1];
        for (const panel of root.querySelectorAll(".clx-panel:not(.clx-stale)")) {
            const text = panel.textContent.replace(/\s/g, " ");
            const sizes = [...text.matchAll(/(?:group size|groups? of) (\d+)/g)].map(m => m[1]);
            const isAway = panel.closest(".clx-readout") && !text.includes(device);
            if (isAway || sizes.some(each => each !== size)) watch.stale.push([size, text]);
            watch.frames += sizes.length > 0;
        }
        if (window.watch) requestAnimationFrame(look);
    })();
}"""


class Shown:
    """The explorer under a cell."""

    def __init__(self, lab, index):
        self.page, self.cell = lab.page, lab.cell(index)
        self.root = self.cell.locator(".clx-explorer")
        self.readout, self.result = self.part(".clx-readout"), self.part(".clx-result")
        self.pane = self.part(".widget-tab-contents > :visible")
        self.still = self.cell.locator(".clx-still")

    def part(self, selector):
        return self.root.locator(selector)

    def says(self, pattern):
        pattern = re.compile(pattern.replace(" ", r"\s+"), re.S)
        expect(self.readout.locator(".clx-panel:not(.clx-stale)")).to_contain_text(pattern)

    def is_filled(self):
        expect(self.part(".clx-status")).to_have_text(re.compile(r"^\s*(\d+) of \1 choices? meas"))

    def handle(self, control):
        return self.part(f".clx-{control} .noUi-handle")

    def type(self, control, text):
        self.part(f".clx-{control} .widget-readout").focus()
        self.page.keyboard.type(text)
        self.page.keyboard.press("Enter")

    def press(self, name):
        self.root.get_by_role("button", name=name).press("Enter")

    def choose_device(self, name):
        devices = self.part("select")
        devices.select_option(label=devices.locator("option", has_text=name).text_content())

    def open_tab(self, name):
        self.root.get_by_role("tab", name=name).click()

    def point(self, tip):
        return self.part("[data-move]").filter(has_text=re.compile(tip)).first


@pytest.fixture(scope="module")
def lab(cpu, chromium, tmp_path_factory):
    with jupyterlab(tmp_path_factory.mktemp("lab"), chromium, width=900) as opened:
        opened.open("explore.ipynb", [*CELLS, "", ""])
        opened.run_all()
        yield opened


def test_it_fills_itself_under_one_header_and_a_click_goes_to_a_point(lab):
    shown = Shown(lab, 1)
    shown.is_filled()
    expect(shown.pane).to_contain_text("★ fastest")
    expect(shown.cell.locator(".clx-header:visible")).to_have_count(1)
    for tip in ("local 8: illegal", "local 2: excluded", "local 1: .*s ±"):
        expect(shown.point(tip)).to_be_attached()
    shown.point("global 12, local 3: .*s ±").click()
    shown.says("correct.*group size 3 groups 4")
    expect(shown.part(".clx-local-0 .widget-readout")).to_have_text("3")


def test_the_keyboard_reaches_every_size(lab):
    shown = Shown(lab, 1)
    shown.handle("local-0").focus()
    # The second key press shows that a repaint does not take the focus away.
    for size in (4, 6):
        lab.page.keyboard.press("ArrowRight")
        shown.says(f"correct.*group size {size} groups {12 // size}")
    for key in ("Tab", "5", "Enter"):
        lab.page.keyboard.press(key)
    shown.says("local size 5 does not divide global size 12")
    expect(shown.handle("local-0")).to_be_focused()
    shown.handle("global-0").press("ArrowLeft")
    shown.says("work-items 10 .*leaves 2 elements of c unwritten")
    shown.type("global-0", "12")
    shown.root.get_by_role("checkbox").press("Space")
    shown.says("correct.*and 3 of padding")
    shown.type("local-0", "many")
    expect(shown.root).to_contain_text("many is not a number")
    expect(shown.part(".clx-local-0 .widget-readout")).to_have_text("5")


def test_hovering_gives_a_work_items_ids(lab):
    shown = Shown(lab, 1)
    box = shown.part('[data-group="2 0"]')
    width = shown.root.evaluate(
        "e => e.querySelector('[data-group]').getBoundingClientRect().width"
    )
    box.hover(position={"x": 0.7 * width, "y": 5})
    expect(shown.part(".clx-tip")).to_have_text("global id 13, local id 3, group id 2: padding")


def test_tabs_work_from_the_keyboard_and_one_has_the_source(lab):
    shown = Shown(lab, 1)
    shown.root.get_by_role("tab", name="Overview").focus()
    for key in ("ArrowRight", "Enter"):
        lab.page.keyboard.press(key)
    expect(shown.pane).to_contain_text("3 work-groups in")
    shown.open_tab("Lines")
    expect(shown.pane.locator("tr", has_text="get_global_id").locator("td").first).to_have_text(
        "15"
    )
    shown.open_tab("Overview")


def test_a_narrowed_range_has_no_verdict_against_a_pin_and_check_stays(lab):
    shown = Shown(lab, 1)
    shown.press("Check")
    shown.says("Checked")
    shown.press("Pin baseline")
    shown.says("baseline this choice")
    shown.type("global-0", "5")
    shown.says("no verdict the problems differ")
    shown.type("global-0", "12")
    shown.says("Checked")


def test_the_simulator_has_no_baseline(lab, simulator):
    shown = Shown(lab, 1)
    expect(shown.pane).to_contain_text("baseline")
    devices = shown.part("select")
    own = devices.input_value()
    shown.choose_device("Oclgrind")
    shown.says("simulation time")
    expect(shown.pane).not_to_contain_text("baseline")
    devices.select_option(own)
    shown.says("kernel time")


def test_no_frame_shows_a_stale_number(lab):
    shown, chance = Shown(lab, 1), random.Random(0)
    devices = shown.part("select")
    slide = lambda: shown.handle("local-0").press(chance.choice(["ArrowLeft", "ArrowRight"]))  # noqa: E731
    actions = [
        *[slide] * 4,
        lambda: devices.select_option(index=chance.choice([own, own, last])),
        lambda: shown.open_tab(chance.choice(["Overview", "Lines"])),
        lambda: shown.press(re.compile("[Pp]in")),
        lambda: shown.root.get_by_role("button", name="Cancel").dispatch_event("click"),
    ]
    own, last = devices.evaluate("list => [list.selectedIndex, list.length - 1]")
    shown.root.evaluate(WATCH)
    for _ in range(30):
        chance.choice(actions)()
        lab.page.wait_for_timeout(chance.choice([0, 0, 30, 200]))
    devices.select_option(index=own)
    shown.open_tab("Overview")
    shown.type("local-0", "12")
    shown.says("correct.*group size 12 ")
    watch = lab.page.evaluate("() => { const all = window.watch; window.watch = null; return all }")
    assert watch["stale"] == [] and watch["frames"] > 30


def test_the_result_follows_a_float_and_the_heat_map_takes_clicks(lab):
    shown = Shown(lab, 2)
    shown.is_filled()
    shown.handle("pick-zoom").press("ArrowRight")
    expect(shown.result).to_contain_text("14")
    shown.type("pick-zoom", "1.25")
    expect(shown.result).to_contain_text("8.75")
    expect(shown.root).to_contain_text("≠ outputs differ")
    shown.point("local 1×1: .*s ±").click()
    shown.says("outputs differ.*group size 1 × 1")
    shown.press("Fill in")
    shown.is_filled()
    shown.says("The outputs differ")


def test_failing_choices_are_named_and_none_is_a_baseline(lab):
    shown = Shown(lab, 3)
    expect(shown.part(".clx-status")).to_contain_text("3 of 3 choices measured")
    shown.point("TS 1,.*crashed").click()
    shown.says("it crashed.*group size 1 ")
    shown.handle("pick-TS").press("ArrowLeft")
    shown.says("wrong result.*group size 4 ")
    shown.press("Pin baseline")
    expect(shown.root).to_contain_text("cannot be the baseline")


def test_cancel_stops_an_endless_choice_and_its_tab(lab):
    shown = Shown(lab, 3)
    shown.open_tab("Timeline")
    shown.type("pick-TS", "2")
    expect(shown.readout).to_contain_text("measuring…")
    shown.root.get_by_role("button", name="Cancel").click()
    shown.says("stopped.*not measured")
    expect(shown.pane).to_contain_text("Stopped.")


def test_the_scrubber_moves_through_a_loop_and_a_pipeline(lab):
    loop, pipeline = Shown(lab, 4), Shown(lab, 5)
    loop.handle("step").press("ArrowLeft")
    expect(loop.result).to_contain_text(re.compile(r"value\s*10\s*10.*Step 3: count", re.S))
    loop.point("step 0:").click()
    expect(loop.result).to_contain_text("Step 0: count")
    loop.press("Play")
    for text in ("Step 2: count", "Step 4: count"):
        loop.result.get_by_text(text).wait_for()
    expect(loop.root.get_by_role("button", name="Play")).to_be_visible()
    pipeline.says("correct.*launches 3")
    pipeline.type("step", "0")
    expect(pipeline.result).to_contain_text(re.compile(r"sums of halve.*value(\s*2){4}", re.S))
    expect(pipeline.pane).to_contain_text("4 groups of 1 work-item")


def test_it_fits_900_pixels_and_follows_the_theme(lab):
    def brightness():
        text = Shown(lab, 1).part("svg text").first
        return int(re.findall(r"\d+", text.evaluate("e => getComputedStyle(e).fill"))[0])

    overflows = "all => all.filter(e => e.scrollWidth > e.clientWidth + 1).length"
    assert lab.page.locator(".jp-OutputArea-output, .clx-explorer").evaluate_all(overflows) == 0
    chart = Shown(lab, 1).part("svg").first
    assert chart.bounding_box()["width"] > 0.9 * float(chart.get_attribute("width"))
    assert brightness() < 80
    lab.theme("Dark")
    assert brightness() > 200


def test_a_tile_is_tried_only_by_its_macro_and_its_magic_line_pastes_back(lab):
    lab.run_as(SPARE, TILING + GRID)
    shown = Shown(lab, SPARE)
    shown.press("Fill in")
    # Two tiles, and two smaller ranges for the first.
    expect(shown.part(".clx-status")).to_have_text("4 of 4 choices measured")
    shown.point("TS 2,.*local 2×2: .*s ±").click()
    shown.type("global-1", "2")
    shown.says("work-items 4 × 2 group size 2 × 2")
    shown.press("Magic line")
    expect(shown.part("pre")).to_contain_text("-D TS=2 -D SEED=0x1F -D FLAG")
    lab.run_as(SPARE, shown.part("pre").inner_text() + " --as again" + GRID)
    lab.run_as(SPARE, "print(again.ndrange.num_groups, o.tolist())")
    rows = [[2] * 4] * 2 + [[0] * 4] * 2
    expect(shown.cell.locator(".jp-OutputArea")).to_have_text(f"(2, 1) {rows}")


def test_a_fixed_expect_names_its_let_and_a_slow_simulator_is_no_endless_loop(lab, simulator):
    lab.run_as(SPARE, TURNING)
    shown = Shown(lab, SPARE)
    shown.handle("pick-turns").press("ArrowRight")
    shown.says("wrong result.*--expect does not use turns,")
    shown.choose_device("Oclgrind")
    shown.says("it ran out of time.*far slower than any device")
    expect(shown.readout).not_to_contain_text("never ends")


def test_a_size_that_is_let_moves_the_global_slider_and_its_stops(lab):
    lab.run_as(SPARE, SIZING + ONES)
    shown = Shown(lab, SPARE)
    shown.handle("pick-n").press("ArrowRight")
    expect(shown.part(".clx-global-0 .widget-readout")).to_have_text("1,024")
    shown.says("work-items 1,024")
    size = shown.handle("global-0")
    expect(size).to_have_attribute("aria-valuemax", "11.0")
    expect(shown.handle("pick-n")).to_be_focused()
    size.press("ArrowLeft")
    shown.says("work-items 512")
    # The slider that has the focus is made anew, with fewer stops.
    shown.handle("pick-n").dispatch_event("keydown", {"key": "ArrowLeft"})
    expect(size).to_have_attribute("aria-valuemax", "7.0")
    expect(size).to_be_focused()


def test_interrupt_stops_an_endless_loop_and_the_next_cell_works(lab):
    shown, output = Shown(lab, SPARE), lab.cell(SPARE + 1).locator(".jp-OutputArea")
    lab.run_as(SPARE + 1, ENDLESS, wait=False)
    eventually((lab.folder / "begun").exists)
    # No answer can come while a cell has the device, so the old pictures are dimmed.
    shown.root.get_by_role("checkbox").press("Space")
    shown.type("local-0", "7")
    expect(shown.pane.locator(".clx-panel > .clx").last).to_have_css("opacity", "0.3")
    lab.command("notebook:interrupt-kernel")
    expect(output).to_have_text(re.compile(r"^\s*Interrupted\. The kernel was stopped"))
    # For a moment after an error, Jupyter drops whatever cell it is sent.
    eventually(lambda: lab.run_as(SPARE + 1, ADDING) or output.locator(".clx-badge").count())
    expect(output.locator(".clx-badge")).to_contain_text("correct")


def test_a_launch_chosen_in_a_profile_opens_and_becomes_a_cell(lab, cpu):
    lab.run_as(SPARE, HOST.format(name=cpu.name, environment=runtimes.environment(cpu.runtime)))
    lab.run_as(SPARE, PROFILED)
    shown = Shown(lab, SPARE)
    expect(shown.cell).to_contain_text("Waiting for Python")
    choice = shown.cell.get_by_label("Open in the explorer")
    count = re.search(r"\d+", shown.cell.locator(".jp-InputPrompt").inner_text())[0]
    expect(choice).to_contain_text(re.compile(rf"bump:2,\sfrom\sIn\[{count}\]\sline\s5"))
    choice.select_option(index=1)
    shown.says("correct.*group size 32 groups 8")
    shown.cell.get_by_role("button", name="As a cell").click()
    expect(shown.cell.locator("textarea")).to_have_value(
        re.compile(r"%%clkernel --kernel bump --global 256 --local 32.*steps\[2\]", re.S)
    )
    lab.run_as(SPARE, "")


def test_after_a_reload_it_works_and_the_saved_picture_follows(lab):
    lab.save("explore.ipynb")
    lab.reload()
    shown = Shown(lab, 1)
    expect(shown.root).to_have_attribute("data-ready", "")
    shown.type("local-0", "3")
    shown.says("correct.*group size 3 groups 4")
    expect(shown.still).to_contain_text("4 groups of 3")
    expect(shown.still).to_be_hidden()
    assert "4 groups of 3" in lab.save("explore.ipynb").cells[1].outputs[-1].data["text/html"]


def test_after_a_restart_it_shows_its_last_picture(lab):
    lab.restart()
    shown = Shown(lab, 1)
    for is_reloaded in (False, True):
        if is_reloaded:
            lab.save("explore.ipynb")
            lab.reload()
        expect(shown.still.get_by_text("Run the cell")).to_be_visible()
        expect(shown.still.locator("svg", has_text="4 groups of 3")).to_be_visible()
        expect(shown.cell.locator(".jp-OutputArea-child:visible")).to_have_count(1)


def assert_has_its_pictures(place, count):
    pictures = place.locator(".clx-picture")
    expect(pictures).to_have_count(count)
    expect(pictures.locator(":is(img, svg):visible")).to_have_count(count)
    assert pictures.locator("img").evaluate_all("all => all.every(e => e.naturalWidth > 100)")
    assert "Time against" not in " ".join(pictures.all_inner_texts())


def test_pictures_show_in_a_notebook_that_is_not_trusted_and_in_nbconvert(lab):
    notebook = lab.save("explore.ipynb")
    del notebook.cells[SPARE:]
    pages = [cell.outputs[-1].data["text/html"] for cell in notebook.cells[1:]]
    counts = [page.count('<div class="clx-picture"') for page in pages]
    assert min(counts) > 0
    notebook.cells[0].source += "\n# Changed, so that its signature no longer holds."
    nbformat.write(notebook, lab.folder / "sent.ipynb")
    lab.open("sent.ipynb")
    for index, count in enumerate(counts, 1):
        assert_has_its_pictures(lab.cell(index), count)
    assert lab.page.locator(".clx-picture svg").count() == 0
    expect(lab.page.get_by_text("model not found").locator("visible=true")).to_have_count(0)

    page = lab.page.context.browser.new_page(java_script_enabled=False)
    page.route("**/*", lambda route: route.abort())
    page.set_content(HTMLExporter().from_notebook_node(notebook)[0])
    expect(page.locator(".clx-picture svg:visible")).to_have_count(sum(counts))
    expect(page.locator(".clx-picture img:visible")).to_have_count(0)
    page.close()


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
