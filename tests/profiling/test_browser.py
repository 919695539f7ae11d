"""From the report to the explorer and to a cell, in a real JupyterLab."""

import re

from playwright.sync_api import expect

from clexplore.engine import runtimes
from tests.jupyterlab import jupyterlab

expect.set_options(timeout=60_000)

SETUP = """\
%load_ext clexplore
import os
os.environ.update({environment!r})
import numpy as np, pyopencl as cl
listed = [device for platform in cl.get_platforms() for device in platform.get_devices()]
context = cl.Context([next(each for each in listed if each.name.split() == {name!r}.split())])
source = "__kernel void bump(__global int *x) {{ x[get_global_id(0)] += 1; }}"
"""
PROGRAM = """\
%%clprofile --keep bump:2
queue, bump = cl.CommandQueue(context), cl.Program(context, source).build().bump
x = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=np.zeros(256, np.int32))
for _ in range(3):
    bump(queue, (256,), (32,), x).wait()
"""


def test_choosing_a_launch_opens_it(cpu, chromium, tmp_path):
    setup = SETUP.format(name=cpu.name, environment=runtimes.environment(cpu.runtime))
    with jupyterlab(tmp_path, chromium) as lab:
        lab.open("profile.ipynb", [setup, PROGRAM])
        lab.run_all()
        cell = lab.cell(1)
        expect(cell).to_contain_text("Waiting for Python")
        choice = cell.get_by_label("Open in the explorer")
        expect(choice).to_contain_text(re.compile(r"bump:2,\sfrom\sIn\[2\]\sline\s5"))
        choice.select_option(index=1)
        expect(cell.locator(".clx-readout")).to_contain_text(
            re.compile(r"correct[\s\S]*size 32\s+groups 8")
        )
        cell.get_by_role("button", name="As a cell").click()
        expect(cell.locator("textarea")).to_have_value(
            re.compile(r"%%clkernel --kernel bump --global 256 --local 32.*steps\[2\]", re.S)
        )
