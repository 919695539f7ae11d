"""Saved results: versioned JSON, with no pickle, that opens on a machine with no device."""

import base64
import dataclasses
import io
import json
import math
import zlib
from functools import cache, partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, get_origin, get_type_hints

import cattrs
import numpy as np

import clexplore
from clexplore.binding.numbers import without_objects
from clexplore.measure.footprints import footprint
from clexplore.model import wording
from clexplore.model.errors import OptionError
from clexplore.model.files import full_path, write_atomically
from clexplore.model.recording import Recording
from clexplore.model.run import Outputs, Run
from clexplore.model.sweep import Row, Sweep
from clexplore.model.timing import Timing
from clexplore.model.types import Array
from clexplore.storage import schema
from clexplore.storage.schema import FORMAT

if TYPE_CHECKING:
    from clexplore.profiling.result import Profile

Stored = Run | Sweep | Recording
_KINDS: dict[str, type[Stored]] = {"run": Run, "sweep": Sweep, "profile": Recording}
_PLAIN: dict[type, tuple[type, ...]] = {
    bool: (bool, int),
    int: (int, float),
    float: (int, float),
    str: (str,),
}
_NOT_FINITE = ("inf", "-inf", "nan")


def _array_text(array: Array) -> str:
    np.save(file := io.BytesIO(), without_objects(array), allow_pickle=False)
    return base64.b64encode(zlib.compress(file.getvalue(), 3)).decode()


def _array(text: str, _: object = None) -> Array:
    array: Array = np.load(io.BytesIO(zlib.decompress(base64.b64decode(text))), allow_pickle=False)
    return array


def _is_array(kind: Any) -> bool:
    return kind in (np.ndarray, Array) or get_origin(kind) in (
        np.ndarray,
        get_origin(Array) or Array,
    )


def _tuples(value: Any, _: object = None) -> Any:
    """JSON has only lists, but a shape is a tuple."""
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _plain(value: Any, kind: type) -> Any:
    """cattrs would make `True` of any text, and text of anything."""
    if type(value) not in _PLAIN[kind] and not (kind is float and value in _NOT_FINITE):
        raise TypeError(f"{value!r:.40} stands where {kind.__name__} belongs")
    return kind(value)


def _finite(value: Any) -> Any:
    """JSON has no number for infinity or NaN, so they are written as text."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    value = value.item() if isinstance(value, np.generic) else value
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


@cache
def _converter() -> cattrs.Converter:
    converter = cattrs.Converter(detailed_validation=False)
    for kind in _PLAIN:
        converter.register_structure_hook(kind, _plain)
    converter.register_unstructure_hook_func(_is_array, _array_text)
    converter.register_structure_hook_func(_is_array, _array)
    converter.register_structure_hook_func(lambda kind: kind is Any, _tuples)
    converter.register_unstructure_hook(
        Outputs, lambda outputs: {name: _array_text(array) for name, array in outputs.items()}
    )
    converter.register_structure_hook(
        Outputs,
        lambda texts, _: Outputs({n: _array(text) for n, text in texts.items()}, is_loaded=True),
    )
    # A record that the schema lacks is an error, not a guess.
    converter.register_unstructure_hook_func(dataclasses.is_dataclass, partial(_written, converter))
    converter.register_structure_hook_func(dataclasses.is_dataclass, partial(_read, converter))
    return converter


@cache
def _fields(kind: type) -> list[tuple[str, str, Any]]:
    types = get_type_hints(kind, localns={kind.__name__: kind for kind in schema.KEYS})
    return [(key, name, types[name]) for key, name in schema.attributes(kind).items()]


def _written(converter: cattrs.Converter, record: Any) -> dict[str, Any]:
    kind: type = type(record)
    stored = {key: converter.unstructure(getattr(record, n), t) for key, n, t in _fields(kind)}
    return stored | {name: getattr(record, name) for name in schema.DERIVED.get(kind, ())}


def _read(converter: cattrs.Converter, data: dict[str, Any], kind: type) -> Any:
    if kind is Row and "explanation" not in data and "\n" in data["reason"]:
        # The first release kept an error only as its text.
        problem, *remedies = data["reason"].split("\n  ")
        lists_source = any(" | " in line for line in remedies)
        data["explanation"] = {
            "problem": problem,
            "remedies": remedies,
            "lists_source": lists_source,
        }
    values = {}
    for key, name, of in (field for field in _fields(kind) if field[0] in data):
        try:
            values[name] = converter.structure(data[key], of)
        except Exception as error:
            error.add_note(key)
            raise
    record = kind(**values)
    # Nothing is slower than NaN, so such a baseline would pass every kernel.
    if isinstance(record, Timing):
        times = (record.median_ns, *record.interval_ns, *record.samples_ns)
        if odd := [each for each in times if not 0 <= each < math.inf]:
            raise ValueError(f"{odd[0]} is no time")
    return record


def _with_outputs(run: Run, keep_all: bool) -> Run:
    """What the report draws is always kept, so that a loaded result looks the same."""
    drawn = [name for name in run.shown if name in run.outputs or name in run.outputs.unchanged]
    names = [*drawn, *(run.outputs if keep_all else ())]
    return dataclasses.replace(run, outputs=Outputs({name: run.outputs[name] for name in names}))


def to_data(result: Stored, outputs: bool = False) -> dict[str, Any]:
    if not isinstance(result, Recording) and (result.schedule or getattr(result, "winner", None)):
        result = dataclasses.replace(result, footprint=footprint(result))
    if isinstance(result, Run):
        result = _with_outputs(result, outputs)
    elif isinstance(result, Recording):
        if result.kept and not outputs:
            result = dataclasses.replace(result, kept=(), is_data_left_out=True)
    elif result.first:
        result = dataclasses.replace(result, first=_with_outputs(result.first, outputs))
    return {
        "clexplore_format": FORMAT,
        "written_by": f"clexplore {clexplore.__version__}",
        "kind": next(name for name, kind in _KINDS.items() if isinstance(result, kind)),
        **_converter().unstructure(result),
        **({"best": result.best and result.best.params} if isinstance(result, Sweep) else {}),
    }


def to_json(data: Any, indent: int | None = None) -> str:
    return json.dumps(_finite(data), indent=indent, allow_nan=False)


def row_text(row: Row) -> str:
    return to_json(_converter().unstructure(row))


def row_from_text(text: str) -> Row:
    return _converter().structure(json.loads(text), Row)


def save(result: Stored, path: str | Path, *, outputs: bool = False) -> None:
    write_atomically(path, to_json(to_data(result, outputs)) + "\n")


def _as_profile(recording: Recording) -> "Profile":
    from clexplore.profiling.result import Profile

    return Profile(recording)


def load(path: str | Path | IO[Any]) -> "Run | Sweep | Profile":
    """Open a result that `save` wrote. It draws and compares without any device."""
    try:
        data = json.loads(path.read() if hasattr(path, "read") else full_path(path).read_bytes())
    except OSError as error:
        raise OptionError(f"cannot read {path}: {error.strerror or error}.") from None
    except (ValueError, RecursionError) as error:
        raise OptionError(f"{path} is not JSON, or is cut short: {error}.") from None
    version = data.get("clexplore_format") if isinstance(data, dict) else None
    if not isinstance(version, int | float):
        raise OptionError(
            f"{path} is not a clexplore result: it has no number under clexplore_format.",
            "Write one with result.save(path).",
        )
    if version > FORMAT:
        raise OptionError(
            f"{path} has format {version}, and this clexplore reads up to {FORMAT}.",
            "Upgrade clexplore to open it.",
        )
    try:
        if (kind := data.get("kind")) not in _KINDS:
            raise ValueError(f"its kind is {kind!r:.40}, not {wording.listing(_KINDS, 'or')}")
        stored: Stored = _converter().structure(data, _KINDS[kind])
        result = _as_profile(stored) if isinstance(stored, Recording) else stored
        result._repr_html_()  # Values of the right types may still not fit together.
        return result
    except Exception as error:
        keys = ".".join(reversed(getattr(error, "__notes__", [])))
        reason = f"{error} is missing" if isinstance(error, KeyError) else error
        raise OptionError(
            f"{path} is damaged{keys and f' at {keys}'}: {reason}.",
            "Undo any edit to it, or save the result again.",
        ) from None
