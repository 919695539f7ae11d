"""Which dimensions of the NDRange a kernel tells its work-items apart by."""

import re
from functools import lru_cache

from clexplore.source.cleaning import without_comments
from clexplore.source.parsing import parse

_ID = re.compile(r"\bget_(?:global_id|local_id|group_id)\b(?:\s*\(\s*(\d)[uU]?\s*\))?")
_OPAQUE = re.compile(r"##|\bget_\w*(?:linear_id|sub_group)|\b(?:__)?asm")
_MACRO = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)((?:\\\n|[^\n])*)", re.MULTILINE)


@lru_cache(maxsize=256)
def dimensions_read(text: str, kernel: str) -> frozenset[int] | None:
    """In the kernel, and in the functions and macros that it names. None if that cannot be told.

    Every `#if` branch counts.
    """
    code = without_comments(text)
    functions = [(name, code[n.start_byte : n.end_byte]) for name, n in parse(text).functions()]
    definitions: dict[str, str] = {}
    for name, body in [*functions, *_MACRO.findall(code)]:
        definitions[name] = f"{definitions.get(name, '')}\n{body}"
    # An id outside every definition is in a function that the parser did not recognise.
    placed = sum(len(_ID.findall(body)) for body in definitions.values())
    if kernel not in dict(functions) or placed < len(_ID.findall(code)):
        return None
    reached, pending = "", [kernel]
    while pending:
        reached += (body := definitions.pop(pending.pop(), ""))
        pending += definitions.keys() & set(re.findall(r"\w+", body))
    digits = _ID.findall(reached)
    return None if "" in digits or _OPAQUE.search(reached) else frozenset(map(int, digits))
