"""The explorer on the README's example, in JupyterLab. The clock is the browser's own.

moves: from a key press to the repainted frame, beside interact and pyplot. Both launch the same
kernel at each move and draw the same five panels. interact gets the easier job: it neither
verifies nor runs in a separate process.
filling: how soon the first curve is whole, and what filling in costs a move, a cell and a rest.
"""

import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil
from common import VADD, report, start

import clexplore

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.jupyterlab import jupyterlab
from tests.support import find_chromium

MOVES, OPENINGS = 7, 3
SETUP = f"""%load_ext clexplore
import os, numpy as np
n = 1_000_000
a, b = np.random.default_rng(0).random((2, n), dtype=np.float32)
SOURCE = {VADD!r}
print(os.getpid())
"""
OURS = "%%clkernel --global n --local 64 --pad --out c --expect c=a+b --explore" + VADD
UNFILLED = OURS.replace("--explore", "--explore --budget 1e-9")
THEIRS = """
import ipywidgets, matplotlib.pyplot as plt, pyopencl as cl
device = cl.get_platforms()[POSITION[0]].get_devices()[POSITION[1]]
context = cl.Context([device])
queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
kernel, result, seen = cl.Program(context, SOURCE).build().vadd, np.empty_like(a), {}
buffers = [cl.Buffer(context, cl.mem_flags.READ_WRITE, a.nbytes) for _ in range(3)]

def draw(size):
    groups = -(-n // size)
    events = [cl.enqueue_copy(queue, buffer, x) for buffer, x in zip(buffers, (a, b))]
    launches = [kernel(queue, (groups * size,), (size,), *buffers, np.int32(n)) for _ in range(6)]
    events += [launches[-1], cl.enqueue_copy(queue, result, buffers[2])]
    seen[size] = [(e.profile.end - e.profile.start) / 1e3 for e in launches]
    _, axes = plt.subplot_mosaic("ab;cd;ee", figsize=(9.5, 5), layout="constrained")
    sizes = sorted(seen)
    medians = [np.median(seen[s]) for s in sizes]
    axes["a"].errorbar(sizes, medians, [np.std(seen[s]) for s in sizes], marker="o")
    axes["a"].set(xlabel="work-group size", ylabel="µs", xscale="log")
    axes["b"].errorbar([n], [np.median(seen[size])], [np.std(seen[size])], marker="o")
    axes["b"].set(xlabel="global size", ylabel="µs", xscale="log")
    axes["c"].broken_barh([(g, 0.9) for g in range(8)], (0, 1))
    axes["c"].set(title=f"{groups} groups of {size}")
    first = events[0].profile.queued
    spans = [(e.profile.end - e.profile.start) / 1e6 for e in events]
    starts = [(e.profile.start - first) / 1e6 for e in events]
    axes["d"].barh(["upload a", "upload b", "kernel", "download c"], spans, left=starts)
    axes["e"].barh(["group size", "local", "constant", "global"], [size / 4096, 0, 0, 0.01])
    print(f"local {size}: {np.median(seen[size])} µs")
    plt.show()

ipywidgets.interact(draw, size=ipywidgets.SelectionSlider(options=SIZES));
"""
TIMING = """
events = [kernel(queue, (n,), (64,), *buffers, np.int32(n)) for _ in range(600)]
queue.finish()
print(np.median([event.profile.end - event.profile.start for event in events]))
"""
CELLS = {"ours": OURS, "unfilled": UNFILLED, "theirs": THEIRS, "timing": TIMING}

# `until` resolves at the first frame in which a test holds, with the time.
HELPERS = r"""() => {
    const outputOf = (index) =>
        document.querySelectorAll(".jp-Notebook .jp-Cell")[index].querySelector(".jp-OutputArea");
    const words = (index, part) => outputOf(index).querySelector(part)?.textContent ?? "";
    const curve = (index) => words(index, ".clx-explorer svg");
    const isFilling = (index) => words(index, ".clx-status").includes("filling in");
    const until = async (test) => {
        for (const end = performance.now() + 90000; performance.now() < end; ) {
            await new Promise(requestAnimationFrame);
            if (test()) return performance.now();
        }
        throw Error(`never true: ${test}`);
    };
    window.untilFilling = (index) => until(() => isFilling(index));
    window.untilIdle = (index) => {
        let busy = performance.now();
        return until(() => {
            if (!words(index, ".clx-status").includes("measured")) busy = performance.now();
            return performance.now() - busy > 500;
        });
    };
    window.timeOpening = async (index) => {
        const started = performance.now();
        await window.jupyterapp.commands.execute("notebook:clear-cell-output");
        window.jupyterapp.commands.execute("notebook:run-cell");
        const opened = await until(() => curve(index));
        const whole = await until(() => !curve(index).includes("not measured yet"));
        return [whole - opened, opened - started];
    };
    window.timeMove = async ([index, key]) => {
        const output = outputOf(index), ours = output.querySelector(".clx-local-0");
        const [before, wasFilling] = [curve(index), isFilling(index)];
        const oldImage = output.querySelector("img")?.src, started = performance.now();
        const slider = ours ?? output;
        slider.querySelector(".noUi-handle").dispatchEvent(new KeyboardEvent("keydown", {key}));
        const size = () => slider.querySelector(".widget-readout").textContent;
        const hasReadout = () => ours
            ? RegExp(`launches.*group size ${size()}\\s`, "s").test(words(index, ".clx-readout"))
            : output.textContent.includes(`local ${size()}:`);
        const hasPlot = () => {
            if (ours) return words(index, ".widget-tab-contents").includes(` of ${size()} work`);
            const image = output.querySelector("img");
            return image?.complete && image.src != oldImage;
        };
        let readout;
        const plot = await until(() => {
            readout ??= hasReadout() ? performance.now() : undefined;
            return readout && hasPlot();
        });
        const isNew = before.includes(`local ${size().replace(",", "")}: not measured yet`);
        return {readout: readout - started, plot: plot - started, isNew, wasFilling};
    };
}"""


class Page:
    def __init__(self, lab):
        self.lab, self.places = lab, {name: place for place, name in enumerate(CELLS, 1)}

    def call(self, function, cell, *more):
        place = self.places[cell]
        return self.lab.page.evaluate(f"x => {function}(x)", [place, *more] if more else place)

    def run(self, cell):
        self.lab.run(self.places[cell])

    def open(self, cell):
        self.run(cell)
        self.call("untilIdle", cell)

    def printed(self, place):
        output = self.lab.cell(place).locator(".jp-OutputArea-output").first
        return float(output.inner_text().split()[0])

    def move(self, cell, key):
        """From rest, and back to rest."""
        taken = self.call("timeMove", cell, key)
        if cell == "theirs":
            self.lab.page.wait_for_timeout(200)
        else:
            self.call("untilIdle", cell)
        return taken


def median(moves, part):
    return statistics.median(move[part] for move in moves)


def moves(page):
    page.open("ours")
    page.open("unfilled")
    for _ in range(MOVES):  # Fills the driver's cache of compiled sizes for interact too.
        page.move("theirs", "ArrowRight")
    page.move("theirs", "Home")
    taken = {"theirs": [], "ours": [], "unfilled": []}
    for _ in range(MOVES):
        for cell, found in taken.items():
            found.append(page.move(cell, "ArrowRight"))
    for cell, title, plot in (("ours", "a filled choice", 15), ("unfilled", "a new choice", 10)):
        assert all(move["isNew"] == (cell == "unfilled") for move in taken[cell])
        for part, factor in (("readout", 8), ("plot", plot)):
            ours, theirs = median(taken[cell], part), median(taken["theirs"], part)
            measured = f"{ours:.0f} against {theirs:.0f} ms, {theirs / ours:.1f}× faster"
            report(f"{part}, {title}", measured, f"{factor}×", theirs / ours >= factor)


def opening(page):
    """The first is in a new Jupyter kernel, where the other runtimes have still to start."""
    taken = []
    for _ in range(OPENINGS):
        page.lab.select(page.places["ours"])
        taken.append(page.call("timeOpening", "ours"))
        page.call("untilIdle", "ours")
    whole = [pair[0] / 1e3 for pair in taken]
    measured = ", ".join(f"{seconds:.2f}" for seconds in whole)
    measured += f" s after opening, which first took {taken[0][1] / 1e3:.2f} s"
    report("the local-size curve is whole", measured, "3 s", max(whole) <= 3)

    kernel = psutil.Process(int(page.printed(0)))

    def used_s():
        return sum(sum(each.cpu_times()[:2]) for each in (kernel, *kernel.children(True)))

    before = used_s()
    page.lab.page.wait_for_timeout(3000)
    used = used_s() - before
    report("processor time of an idle explorer, in 3 s", f"{used:.2f} s", "none", used < 0.03)


def filling(page):
    # The far moves reach sizes that filling in has not; each near one goes back to the last.
    keys, busy, calm, cells = ["PageUp", "PageDown", "PageUp", "PageUp"], [], [], ([], [])
    for _ in range(OPENINGS):
        page.run("ours")
        for key in keys:
            page.call("untilFilling", "ours")
            page.lab.page.wait_for_timeout(40)
            busy.append(page.call("timeMove", "ours", key))
            page.lab.page.wait_for_timeout(150)
        for found, wait in zip(cells, ("untilFilling", "untilIdle"), strict=True):
            page.call(wait, "ours")
            page.run("timing")
            found.append(page.printed(page.places["timing"]))
        page.open("unfilled")
        calm += [page.move("unfilled", key) for key in keys]
    for is_new, title in ((False, "a filled choice"), (True, "a new choice")):
        during = [move for move in busy if move["wasFilling"] and move["isNew"] == is_new]
        without = [move for move in calm if move["isNew"] == is_new]
        ours, usual = median(during, "plot"), median(without, "plot")
        measured = f"{ours:.0f} against {usual:.0f} ms at rest, {ours / usual - 1:+.0%}"
        report(f"a move to {title} while filling in", measured, "under +10%", ours < 1.1 * usual)
    ours, usual = map(statistics.median, cells)
    measured = f"{ours / 1e3:.0f} against {usual / 1e3:.0f} µs at rest, {ours / usual - 1:+.0%}"
    report("another cell's kernel time while filling in", measured, "±10%", ours < 1.1 * usual)


def compiled_sizes(device):
    """The local slider's stops from 64 up, once the driver has compiled them all."""
    n = 1_000_000
    arguments = {"a": np.ones(n, "f4"), "b": np.ones(n, "f4"), "n": n}
    kernel = clexplore.Kernel(VADD, device=device)
    explorer = kernel.explore(arguments, n, 64, pad=True, out="c", synchronous=True)
    explorer.buttons["fill"].click()
    sizes = [size for _, size in explorer.inputs.local_sliders[0].options if size >= 64]
    explorer.close()
    return sizes


def main():
    device, parts = start(__doc__, ("opening", "moves", "filling"))
    # The first platform may be the simulator, so both sides are told which device to use.
    setup = f"{SETUP}SIZES, POSITION = {compiled_sizes(device)}, {device.position}\n"
    setup += f"%cldevice {device.label}"
    with (
        tempfile.TemporaryDirectory() as folder,
        jupyterlab(folder, find_chromium(), height=3200) as lab,
    ):
        lab.open("sliders.ipynb", [setup, *CELLS.values()])
        lab.page.evaluate(HELPERS)
        lab.run(0)
        page = Page(lab)
        if "opening" in parts:
            opening(page)
        page.run("theirs")
        lab.cell(page.places["theirs"]).locator(".jp-OutputArea img").wait_for()
        for part in (moves, filling):
            if part.__name__ in parts:
                part(page)


if __name__ == "__main__":
    main()
