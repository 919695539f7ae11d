"""With no right answer to go by, finds the configurations whose outputs are unlike the rest."""

from dataclasses import dataclass, field
from typing import Generic, TypeVar

from clexplore.evaluation.trial import Data
from clexplore.measure.verify import mismatches
from clexplore.model import wording
from clexplore.model.launch import Memory
from clexplore.model.types import Array

Member = TypeVar("Member")

_MOST_CAMPS = 6
# Looser than for a right value: configurations may rightly add in different orders.
_RTOL = {2: 3e-2, 4: 1e-3, 8: 1e-9}


@dataclass(eq=False)
class _Camp:
    """Configurations that gave the same array."""

    array: Array | None
    size: int = 0
    rivals: list["_Camp"] = field(default_factory=list)


class Agreement(Generic[Member]):
    def __init__(self) -> None:
        self._camps: dict[tuple[str, tuple[int, ...]], list[_Camp]] = {}
        self._joined: dict[Member, dict[str, _Camp]] = {}

    def add(self, member: Member, data: Data) -> None:
        for name, bound in data.prepared.bound.items():
            if not isinstance(bound.argument, Memory) or bound.parameter.read_only:
                continue
            array = data.outputs.get(name, bound.before)
            assert array is not None
            dtype = bound.argument.data.dtype
            rtol = _RTOL[dtype.itemsize] if dtype.kind == "f" else None
            # Arrays of different shapes, such as one partial sum for each group, are not compared.
            camps = self._camps.setdefault((name, array.shape), [])
            for camp in camps:
                known = camp.array
                if known is array or (
                    known is not None and mismatches(array, known, dtype, rtol)[0] is None
                ):
                    break
            else:
                camps.append(
                    camp := _Camp(array if len(camps) < _MOST_CAMPS else None, rivals=camps)
                )
            camp.size += 1
            self._joined.setdefault(member, {})[name] = camp

    def is_outvoted(self, member: Member) -> bool:
        camps = self._joined.get(member, {}).values()
        return any(rival.size > camp.size for camp in camps for rival in camp.rivals)

    def dissent(self, member: Member) -> str:
        """How the member's outputs stand apart, or nothing if they do not."""
        for name, camp in self._joined.get(member, {}).items():
            others = max((rival.size for rival in camp.rivals if rival is not camp), default=0)
            if others >= camp.size:
                return f"its {name} differs from that of {wording.count(others, 'other row')}"
        return ""
