"""Numbers, sizes and lists as every message and report writes them."""

import difflib
import math
from collections.abc import Iterable, Sequence


def significant(value: float) -> str:
    """Three significant digits, with no exponent."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.{max(0, 2 - math.floor(math.log10(abs(rounded))))}f}"


def plain_number(value: float) -> float:
    """A number to type: six digits at most, and no `.0`."""
    rounded = float(f"{value:g}")
    return int(rounded) if rounded.is_integer() else rounded


def duration(nanoseconds: float) -> str:
    for unit, scale in (("s", 1e9), ("ms", 1e6), ("µs", 1e3)):
        if abs(nanoseconds) >= scale * 0.9995:
            return f"{significant(nanoseconds / scale)} {unit}"
    return f"{nanoseconds:.0f} ns"


def byte_size(size: float) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if size >= scale:
            scaled = size / scale
            return f"{f'{scaled:.0f}' if scaled.is_integer() else significant(scaled)} {unit}"
    return f"{size:.0f} B"


def rate(per_second: float, unit: str) -> str:
    """Such as `12.3 GB/s`, in powers of a thousand."""
    for prefix, scale in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if per_second >= scale:
            return f"{significant(per_second / scale)} {prefix}{unit}/s"
    return f"{significant(per_second)} {unit}/s"


def shape(sizes: Sequence[int]) -> str:
    """A shape to read: `1,024 × 768`."""
    return " × ".join(f"{size:,}" for size in sizes)


def shape_option(sizes: Sequence[int]) -> str:
    """A shape to type: `64` or `(16, 16)`."""
    return str(sizes[0] if len(sizes) == 1 else tuple(sizes))


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listing(items: Iterable[object], joiner: str = "and") -> str:
    words = [str(item) for item in items]
    return " ".join(words) if len(words) < 2 else f"{', '.join(words[:-1])} {joiner} {words[-1]}"


def nearest(word: str, known: Iterable[str]) -> list[str]:
    """The few names that the word may be a slip for."""
    spellings: dict[str, list[str]] = {}
    for name in known:
        if name != word:
            spellings.setdefault(name.lower(), []).append(name)
    lowered = word.lower()
    near = difflib.get_close_matches(lowered, spellings, n=3, cutoff=0.65)
    near += [name for name in spellings if lowered in name.split("_") and name not in near]
    return [spelling for name in near for spelling in spellings[name]][:3]


def offer(names: Sequence[str]) -> str:
    """A sentence, with a leading space; or nothing."""
    return f" Did you mean {listing(names, 'or')}?" if names else ""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    return offer(nearest(word, known))


WARNING = "Warning: "
"""A note that starts so is drawn as a warning, in a loaded result too."""
