"""Works an explorer through its widgets, and reads them."""

import html
import json
import re

import numpy as np

A = np.arange(1000, dtype=np.float32)
GRID = """
kernel void grid(global int *o, int n) {
    int x = get_global_id(0), y = get_global_id(1);
    if (x < n && y < n) o[y * n + x] = TS;
}"""
MOODY = """
kernel void moody(volatile global int *x) {
    int size = get_local_size(0);
    if (size == 1) x[100000000] = 1;
    while (size == 2 && x[0] >= 0) {}
    x[get_global_id(0)] += size == 4 ? 2 : 1;
}"""
COUNT = """
kernel void count(global const int *u, global int *next, int step) {
    next[get_global_id(0)] = u[get_global_id(0)] + step + 1;
}"""
HALVE = """
kernel void halve(global const int *x, global int *sums) {
    int i = get_global_id(0), sum = 0;
    for (int j = 0; j < F; j++) sum += x[F * i + j];
    sums[i] = sum;
}"""
ONES = "\nkernel void k(global int *x) { x[get_global_id(0)] = 1; }"


def plain(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", markup)).split())


def words(widget):
    return plain(widget.value)


def points(explorer):
    return set(re.findall(r'data-point="([^"]*)"', explorer.panes["overview"].value))


def targets(explorer):
    """What can be clicked on the charts: for each tip, the texts that the page would send."""
    found = re.findall(r'data-move="([^"]*)"><title>([^<]*)', explorer.panes["overview"].value)
    return {html.unescape(tip): json.loads(html.unescape(move)) for move, tip in found}


def stops(slider):
    return [value for _, value in slider.options]


def settled(explorer, filled=False):
    assert explorer.wait(200, filled)
    assert "clexplore failed" not in explorer.notice.value, words(explorer.notice)
    return words(explorer.readout)


def move(explorer, control, value):
    control.value = value
    return settled(explorer)


def enter(explorer, control, text):
    explorer.enter({control: text})
    return settled(explorer)


def press(explorer, button):
    explorer.buttons[button].click()
    settled(explorer, filled=button == "fill")
    return words(explorer.notice)


def pasted(explorer):
    press(explorer, "line")
    return html.unescape(re.search(r"<pre>(.*?)</pre>", explorer.notice.value, re.S)[1])
