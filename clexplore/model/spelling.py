"""Names an option in a message, as it is typed in the front end that is being answered."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from clexplore.model.plan import OPTIONS

_in_flags = ContextVar("in_flags", default=True)
_has_switches = ContextVar("has_switches", default=False)


@contextlib.contextmanager
def spelled(in_flags: bool, has_switches: bool = False) -> Iterator[None]:
    """Within this, messages use flags or keywords. The explorer also has switches to turn on."""
    flags, switches = _in_flags.set(in_flags), _has_switches.set(has_switches)
    try:
        yield
    finally:
        _in_flags.reset(flags)
        _has_switches.reset(switches)


def spell(field: str, value: object = None, name: str = "") -> str:
    """A field of the plan: `--local auto` or `local_size="auto"`; `--arg x=...` with a `name`."""
    option = OPTIONS[field]
    if isinstance(value, tuple) and len(value) == 1:
        (value,) = value
    text = "" if value is None else "..." if value is ... else str(value)
    if _in_flags.get() or option.keyword is None:
        return f"{option.flag} {'='.join(filter(None, [name, text]))}".strip()
    if isinstance(value, str):
        text = f"lambda {value}: {value}" if option.kind == "assignments" else f'"{value}"'
    if name and text:
        return f'{option.keyword}={{"{name}": {text}}}'
    if name and option.kind in ("outputs", "names"):
        return f'{option.keyword}="{name}"'
    if name:
        return f'{option.keyword}["{name}"]'
    if option.kind == "switch":
        text = "True"
    return f"{option.keyword}={text}" if text else f"`{option.keyword}`"


def before_value(field: str, name: str = "") -> str:
    """What stands before an option's expression, such as `--arg x=`."""
    option = OPTIONS[field]
    if _in_flags.get():
        return f"{option.flag} {name}=" if name else f"{option.flag} "
    return f'{option.keyword}["{name}"]=' if name else f"{option.keyword}="


def turn_on(field: str) -> str:
    """The start of a sentence that asks for a switch."""
    return f"Turn {field} on" if _has_switches.get() else f"Add {spell(field)}"
