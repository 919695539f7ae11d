"""One buffer given to parameters of different types, which one array cannot stand for."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from clexplore.model.recording import KeptArgument, KeptLaunch
from clexplore.model.signature import Parameter, Signature
from clexplore.source.parsing import parse


def with_casts(kept: KeptLaunch, signature: Signature, replaced: Collection[str]) -> KeptLaunch:
    """A writable parameter holds the data, and the kernel points the others at it.

    Returns `kept` itself if that is not needed, or if the source cannot be edited so.
    """
    casts, source = _casts(kept, signature, replaced), kept.source
    if not casts or not (whole := _edited(source.pasted or source.text, source.name, casts)):
        return kept
    text = _edited(source.text, source.name, casts) or source.text
    arguments = (
        KeptArgument("null") if parameter.name in casts else argument
        for parameter, argument in zip(signature.parameters, kept.arguments, strict=True)
    )
    source = replace(source, text=text, pasted=source.pasted and whole)
    return replace(kept, source=source, arguments=tuple(arguments))


def _casts(kept: KeptLaunch, signature: Signature, replaced: Collection[str]) -> dict[str, str]:
    """For each parameter to be pointed at another, that other."""
    groups: dict[tuple[int, int, int], list[Parameter]] = defaultdict(list)
    for parameter, argument in zip(signature.parameters, kept.arguments, strict=False):
        if argument.kind == "buffer" and parameter.name not in replaced:
            groups[argument.place, argument.offset, argument.nbytes].append(parameter)
    return {
        each.name: holder.name
        for group in groups.values()
        if (holder := next((each for each in group if not each.read_only), None))
        for each in group
        if each.type != holder.type and each.space == "global"
    }


def _edited(text: str, kernel: str, casts: dict[str, str]) -> str | None:
    """Every line keeps its number."""
    function = parse(text).function(kernel)
    if function is None or (body := function.child_by_field_name("body")) is None:
        return None
    head, at = text[function.start_byte : body.start_byte], body.start_byte + 1
    if any(re.search(rf"\*[\w\s]*\bconst\b[\w\s]*\b{name}\b", head) for name in casts):
        return None
    statements = "".join(f" {name} = (__global void *){holder};" for name, holder in casts.items())
    return f"{text[:at]}{statements} /* one buffer in the program */{text[at:]}"
