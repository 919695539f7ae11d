"""The index space of a launch."""

import math
from dataclasses import dataclass

from clexplore.model import wording

Shape = tuple[int, ...]


@dataclass(frozen=True)
class NDRange:
    global_size: Shape
    """After padding."""
    local_size: Shape | None
    """None if the runtime picks."""
    offset: Shape
    requested_size: Shape
    """Before padding."""

    @classmethod
    def of(
        cls,
        global_size: Shape,
        local_size: Shape | None = None,
        offset: Shape | None = None,
        pad: bool = False,
    ) -> "NDRange":
        padded = global_size
        if pad and local_size and len(local_size) == len(global_size) and min(local_size) > 0:
            pairs = zip(global_size, local_size, strict=True)
            padded = tuple(-(-size // local) * local for size, local in pairs)
        return cls(padded, local_size, offset or (0,) * len(global_size), global_size)

    @property
    def dimensions(self) -> int:
        return len(self.global_size)

    @property
    def num_groups(self) -> Shape | None:
        if self.local_size is None:
            return None
        pairs = zip(self.global_size, self.local_size, strict=True)
        return tuple(-(-size // local) for size, local in pairs)

    @property
    def work_items(self) -> int:
        return math.prod(self.global_size)

    @property
    def padding(self) -> int:
        """Work-items added by `--pad`."""
        return self.work_items - math.prod(self.requested_size)

    def __str__(self) -> str:
        items = "work-item" if self.work_items == 1 else "work-items"
        parts = [f"{wording.shape(self.global_size)} {items}"]
        if self.local_size and self.num_groups:
            noun = "group" if math.prod(self.num_groups) == 1 else "groups"
            parts[0] += (
                f" in {wording.shape(self.num_groups)} {noun} of {wording.shape(self.local_size)}"
            )
        else:
            parts.append("group size picked by the runtime")
        if self.padding:
            parts.append(f"{self.padding:,} of them padding")
        if any(self.offset):
            parts.append(f"offset {wording.shape_option(self.offset)}")
        return ", ".join(parts)
