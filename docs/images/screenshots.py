"""Takes the pictures of the explorer, by running the examples that they stand under."""

import re
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import expect

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT))
from tests.jupyterlab import jupyterlab  # noqa: E402
from tests.support import find_chromium  # noqa: E402


def example(page, language):
    return re.search(rf"```{language}\n(.*?)\n```", (ROOT / page).read_text("utf-8"), re.S)[1]


def main():
    cells = [example("README.md", "python"), example("README.md", "c")]
    cells.append(example("docs/explorer.md", "c"))
    with (
        tempfile.TemporaryDirectory() as folder,
        jupyterlab(folder, find_chromium(), width=1400, height=2200) as lab,
    ):
        lab.open("pictures.ipynb", cells)
        lab.run(0)
        for index, theme, name in ((1, "Light", "explorer.png"), (2, "Dark", "explorer-dark.png")):
            lab.theme(theme)
            lab.run(index)
            explorer = lab.cell(index).locator(".clx-explorer")
            explorer.get_by_role("button", name="Fill in").dispatch_event("click")
            is_filled = re.compile(r"(\d+) of \1 choices measured")
            expect(explorer.locator(".clx-status")).to_have_text(is_filled, timeout=400_000)
            lab.page.wait_for_timeout(1000)
            explorer.screenshot(path=Path(__file__).with_name(name))


if __name__ == "__main__":
    main()
