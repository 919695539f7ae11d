"""Where a magic's body stands in the cell that the editor shows.

IPython drops blank lines and outer magics, such as %%time, before a magic sees its cell.
"""

from typing import Any


class RunningCells:
    def __init__(self) -> None:
        self._cells: list[Any] = []

    def started(self, info: Any) -> None:
        self._cells.append(info)

    def ended(self, result: Any) -> None:
        if self._cells and (result is None or result.info is self._cells[-1]):
            self._cells.pop()

    def lines_above(self, magic: str, body: str) -> int:
        """Counted in the outermost cell that holds it, since %%capture runs a cell of its own."""
        for info in self._cells:
            lines = info.raw_cell.splitlines()
            for index, line in enumerate(lines):
                if line.split()[:1] == [magic]:
                    if "\n".join(lines[index + 1 :]).split() != body.split():
                        break
                    return index
        return 0
