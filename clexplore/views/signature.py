"""The report of a cell that built its source and launched nothing."""

from collections.abc import Iterator
from dataclasses import dataclass

from clexplore.model import wording
from clexplore.model.presentable import Presentable
from clexplore.model.program import Build
from clexplore.model.signature import Signature
from clexplore.views.blocks import Block, Facts, Header, Message, Preformatted
from clexplore.views.run import compiler_warnings


@dataclass(frozen=True, repr=False)
class Built(Presentable):
    build: Build
    signatures: tuple[Signature, ...]
    needs: tuple[str, ...] = ()
    """What a launch still needs."""

    @property
    def names(self) -> str:
        return wording.listing(signature.name for signature in self.signatures) or "the source"


def report(built: Built) -> Iterator[Block]:
    yield Header(built.names, f"on {built.build.device.label}", "built, not launched")
    for signature in built.signatures:
        yield Preformatted(_wrapped(signature))
    if len(built.signatures) == 1:
        yield Facts([("Limits", _limits(built.signatures[0]))])
    if built.needs:
        yield Facts([("A launch needs" if i == 0 else "", n) for i, n in enumerate(built.needs)])
    yield from compiler_warnings(built.build.warnings)
    yield from (Message("note", note) for note in built.build.program.notes)


def _wrapped(signature: Signature) -> str:
    if len(signature.declaration) <= 96:
        return signature.declaration
    return signature.declaration.replace("(", "(\n    ", 1).replace(", ", ",\n    ")


def _limits(signature: Signature) -> str:
    if signature.required_local_size:
        groups = f"groups of exactly {wording.shape(signature.required_local_size)}"
    else:
        groups = (
            f"groups of up to {signature.max_group_size:,}, "
            f"best in multiples of {signature.preferred_multiple}"
        )
    return f"{groups}; declares {wording.byte_size(signature.local_mem_bytes)} of local memory"
