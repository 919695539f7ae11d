"""From a key press on a slider to the repainted plot, in JupyterLab, beside interact and pyplot.

Both launch the same kernel at each move and draw the same five panels. interact gets the easier
job: it neither verifies nor runs in a separate process. The clock is the browser's own.
"""

import statistics
import sys
import tempfile
from pathlib import Path

from common import VADD, report, start

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.jupyterlab import jupyterlab
from tests.support import find_chromium

SIZES = [8, 16, 32, 64, 128, 256, 512, 1024]
SETUP = f"""
%load_ext clexplore
import numpy as np
n = 1_000_000
a, b = np.random.default_rng(0).random((2, n), dtype=np.float32)
SIZES, SOURCE = {SIZES}, {VADD!r}
"""
OURS = "%%clkernel --global n --local SIZES --pad --out c --expect c=a+b --explore" + VADD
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
# Resolves with the times of the first frames that hold the new readout and the new plot.
MOVE = """async ([index, key, size]) => {
    const cell = document.querySelectorAll(".jp-Notebook .jp-Cell")[index];
    const output = cell.querySelector(".jp-OutputArea");
    const oldImage = output.querySelector("img")?.src;
    const ours = index == 1;
    const hasReadout = () => ours
        ? RegExp(`launches.*group size ${size.toLocaleString("en")}\\\\s`, "s")
            .test(output.querySelector(".clx-readout").textContent)
        : output.textContent.includes(`local ${size}:`);
    const hasPlot = () => {
        if (ours) return hasReadout() && output.querySelector(".clx-explorer .widget-tab-contents")
            .textContent.includes(`groups of ${size.toLocaleString("en")} work`);
        const image = output.querySelector("img");
        return hasReadout() && image?.complete && image.src != oldImage;
    };
    const started = performance.now();
    const handle = output.querySelector(`${ours ? ".clx-local-0" : ""} .noUi-handle`);
    handle.dispatchEvent(new KeyboardEvent("keydown", {key}));
    let readout;
    while (true) {
        await new Promise(requestAnimationFrame);
        readout ??= hasReadout() ? performance.now() - started : undefined;
        if (hasPlot()) return [readout, performance.now() - started];
        if (performance.now() - started > 10000) throw Error(`no repaint at ${size}`);
    }
}"""


def main():
    device, _ = start(__doc__)
    # The first platform may be the simulator, so both sides are told which device to use.
    setup = f"{SETUP.strip()}\nPOSITION = {device.position}\n%cldevice {device.label}"
    with (
        tempfile.TemporaryDirectory() as folder,
        jupyterlab(folder, find_chromium(), height=2600) as lab,
    ):
        lab.open("sliders.ipynb", [setup, OURS, THEIRS])

        def slide(key, sizes):
            times = {1: [], 2: []}
            for size in sizes:
                for index, taken in times.items():
                    taken.append(lab.page.evaluate(MOVE, [index, key, size]))
                    lab.page.wait_for_timeout(1000)  # So that neither side's after-work counts.
            return times

        new, again = {1: [], 2: []}, {1: [], 2: []}
        # The first round only fills the driver's cache of compiled sizes, for both.
        for round_number in range(3):
            lab.run_all()
            lab.cell(2).locator(".jp-OutputArea img").wait_for()
            lab.page.wait_for_timeout(3000)
            up, down = slide("ArrowRight", SIZES[1:]), slide("ArrowLeft", SIZES[-2::-1])
            for index in (1, 2) if round_number else ():
                new[index] += up[index]
                again[index] += down[index]
    for title, times in (("a new size", new), ("a size seen before", again)):
        for column, (part, factor) in enumerate([("readout", 8), ("plot", 5)]):
            ours, theirs = (statistics.median(pair[column] for pair in times[i]) for i in (1, 2))
            measured = f"{ours:.0f} against {theirs:.0f} ms, {theirs / ours:.1f}× faster"
            report(f"{part}, {title}", measured, f"{factor}×", theirs / ours >= factor)


if __name__ == "__main__":
    main()
