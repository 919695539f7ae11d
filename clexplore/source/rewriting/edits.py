"""Nested insertions into a text, made all at once."""

from tree_sitter import Node


class Edits:
    """Where edits meet, the one made first lies outermost."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._edits: list[tuple[int, int, int, int, str]] = []

    def open(self, offset: int, text: str) -> None:
        """Insert before what starts here."""
        self._edits.append((offset, 1, len(self._edits), offset, text))

    def close(self, offset: int, text: str) -> None:
        """Insert after what ends here."""
        self._edits.append((offset, 0, -len(self._edits), offset, text))

    def wrap(self, node: Node, before: str, after: str) -> None:
        self.open(node.start_byte, before)
        self.close(node.end_byte, after)

    def replace(self, start: int, end: int, text: str) -> None:
        """No other edit may lie strictly between `start` and `end`."""
        self._edits.append((start, 2, len(self._edits), end, text))

    def result(self) -> str:
        pieces, done = [], 0
        for start, _, _, end, text in sorted(self._edits):
            pieces += [self._text[done:start], text]
            done = end
        return "".join(pieces) + self._text[done:]
