"""Evaluates a plan's names for one choice, each when it is first needed."""

import copy
import math
import numbers
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, TypeVar, cast

import numpy as np

from clexplore.model import wording
from clexplore.model.errors import Error, OptionError
from clexplore.model.formula import Formula, is_choices
from clexplore.model.ndrange import Shape
from clexplore.model.plan import OPTIONS, Plan
from clexplore.model.point import STEP, Nth, Point
from clexplore.model.spelling import spell
from clexplore.model.sweep import value_text
from clexplore.model.types import Array
from clexplore.planning.values import plain_value

Memo = dict[Formula, tuple[dict[str, Any], Any]]
"""Each formula's latest inputs and result."""

MISSING: Any = object()
Value = TypeVar("Value")


@dataclass
class Undecided(Exception):
    """Something has choices, and none has been made."""

    axis: str
    options: Sequence[Any]

    @property
    def picks(self) -> Sequence[Any]:
        """The options as a point holds them."""
        if isinstance(self.options, range):
            return self.options
        seen: dict[object, Any] = {}
        for index, value in enumerate(self.options):
            if not _is_plain(value) or (type(value), value) in seen:
                value = Nth(index, value_text(plain_value(value)))
            seen[type(value), value] = value
        return list(seen.values())


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return value is None or (isinstance(value, int | float | str | np.number) and value == value)


class Circular(Exception):
    """A name is needed to compute itself."""


class Scope:
    def __init__(self, plan: Plan, point: Point | None = None, memo: Memo | None = None) -> None:
        self.plan, self.point = plan, point or Point()
        self.derived: Mapping[str, Callable[[], Any]] = {}
        self._memo = {} if memo is None else memo
        self._values: dict[str, Any] = {}
        self._open: set[str] = set()

    def deriving(self, derived: Mapping[str, Callable[[], Any]]) -> "Scope":
        """A view of this scope with further names, such as `local_size`."""
        scope = copy.copy(self)
        scope.derived = derived
        return scope

    def known(self, key: str) -> Any:
        """What `once` has computed, or None."""
        return self._values.get(key)

    def once(self, key: str, compute: Callable[[], Value]) -> Value:
        if key not in self._values:
            if key in self._open:
                raise Circular
            self._open.add(key)
            try:
                self._values[key] = compute()
            finally:
                self._open.discard(key)
        return cast("Value", self._values[key])

    def chosen(self, axis: str, options: Callable[[], Any]) -> Any:
        """The choice made for an axis, or else its value, which must then be a single one."""
        picked = self.point.get(axis)
        if axis in self.point and not isinstance(picked, Nth):
            return picked
        value = options()
        if picked and picked.index >= len(value):
            raise OptionError(f"{axis} has only {wording.count(len(value), 'choice')} here.")
        if picked:
            return value[picked.index]
        if not is_choices(value):
            return value
        if not value:
            raise OptionError(f"the choices for {axis} are empty. Give at least one.")
        raise Undecided(axis, value)

    def named(self, name: str) -> Any:
        """A `--let` or `-D` value."""
        given = self.plan.lets.get(name, self.plan.defines.get(name))
        return self.once(name, lambda: self.chosen(name, lambda: self.evaluate(given)))

    def argument(self, name: str) -> Any:
        return self.once(f"argument {name}", lambda: self.evaluate(self.plan.args[name]))

    def lookup(self, name: str) -> Any:
        """A name's value, or MISSING. Within its own definition, a name means the outer one."""
        plan = self.plan
        sources: list[tuple[bool, Callable[[], Any]]] = [
            (name in plan.lets or name in plan.defines, lambda: self.named(name)),
            (name == "step" and plan.steps is not None, lambda: self.point.get(STEP, 0)),
            (name in self.derived, lambda: self.derived[name]()),
            (name in plan.variables, lambda: plan.variables[name]),
            (name in plan.args, lambda: self.argument(name)),
        ]
        for is_there, get in sources:
            try:
                if is_there:
                    return get()
            except Circular:
                continue
        return np if name == "np" else MISSING

    def evaluate(self, given: Any, first: Callable[[str], Any] | None = None) -> Any:
        """A formula's result, computed again only when one of its inputs has changed.

        So `rng.random(n)` makes new data for each n, and not for each local size.
        `first` may answer for a name before the scope does, or give MISSING. That is for
        right values, so with it the formula cannot change the arrays that it reads.
        """
        if not isinstance(given, Formula):
            return given
        inputs = {}
        for name in given.names:
            value = first(name) if first else MISSING
            value = self.lookup(name) if value is MISSING else value
            if value is not MISSING:
                inputs[name] = value
        if given in self._memo and _same_inputs(self._memo[given][0], inputs):
            return self._memo[given][1]
        is_again = self._memo.pop(given, None) is not None
        try:
            result = _compute_untouched(given, inputs) if first else given.compute(inputs)
        except Error:
            raise
        except (Exception, SystemExit) as error:
            if first and isinstance(error, AssertionError) and given in self.plan.conditions:
                return error  # A condition may be written with np.testing.
            raise self._explain(given, error) from None
        if is_again and isinstance(result, np.ndarray):
            # A function may fill one array anew each time, and caches tell arrays by identity.
            result = result.view()
        self._memo[given] = (inputs, result)
        return result

    def number(self, field: str) -> float | None:
        """An option's finite value, or None if it was not given."""
        if not self.plan.has(field):
            return None
        value, least = self.evaluate(getattr(self.plan, field)), OPTIONS[field].least
        if not isinstance(value, numbers.Real) or not least <= value < 1e300:  # type: ignore[operator]
            raise OptionError(
                f"{spell(field)} needs a number, {least:g} or more, not {_brief(value)}."
            )
        return float(value)

    def count(self, field: str) -> int | None:
        value = self.number(field)
        if value is not None and not value.is_integer():
            raise OptionError(f"{spell(field)} needs a whole number, not {value}.")
        return None if value is None else int(value)

    def shape(self, field: str) -> Shape | None:
        value = self.evaluate(getattr(self.plan, field))
        return None if value is None else to_shape(value, spell(field))

    def known_names(self) -> list[str]:
        plan = self.plan
        names = [*plan.lets, *plan.defines, *plan.variables]
        return [name for name in names if not name.startswith("_")]

    def _explain(self, formula: Formula, error: BaseException) -> OptionError:
        name = error.name if isinstance(error, NameError) else None
        if name not in formula.names:
            return OptionError(f"{formula} failed: {type(error).__name__}: {error}")
        if name in (*self.derived, *self.plan.lets, *self.plan.defines):
            return OptionError(f"{formula} uses {name}, which depends on this very value.")
        near = wording.did_you_mean(name, [*self.known_names(), *self.derived])
        return OptionError(
            f"{formula} uses {name}, which is not defined.{near}",
            f"Run the cell that defines it, or add {spell('lets', ..., name)}",
        )


def _compute_untouched(formula: Formula, inputs: dict[str, Any]) -> Any:
    """On read-only views; or on copies, if it turns out to work in place."""

    def locked(array: Array) -> Array:
        view = array.view()
        view.flags.writeable = False
        return view

    def each_array(change: Callable[[Array], Array]) -> dict[str, Any]:
        return {n: change(v) if isinstance(v, np.ndarray) else v for n, v in inputs.items()}

    try:
        return formula.compute(each_array(locked))
    except ValueError:  # NumPy's error for a write; any other comes again.
        return formula.compute(each_array(np.copy))


def _same_inputs(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    def same(one: Any, other: Any) -> bool:
        if one is other or type(one) is not type(other):
            return one is other
        if isinstance(one, tuple):
            return len(one) == len(other) and all(map(same, one, other))
        if isinstance(one, float | complex | np.inexact):
            return repr(one) == repr(other) and bool(one == other)  # 0.0 is not -0.0.
        return isinstance(one, numbers.Number | str) and bool(one == other)

    return first.keys() == second.keys() and all(same(first[k], second[k]) for k in first)


def _brief(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of shape {value.shape}"
    return "a huge integer" if isinstance(value, int) and abs(value) > 1e40 else repr(value)[:60]


def spread_choices(value: Any) -> Any:
    """`([8, 16], 4)` means the choices `[(8, 4), (16, 4)]`."""
    if isinstance(value, tuple) and any(map(is_choices, value)):
        parts = [part if is_choices(part) else [part] for part in value]
        if math.prod(len(part[: 10**6]) for part in parts) > 10**6:
            raise OptionError("a shape has over a million choices. Give fewer.")
        return list(product(*parts))
    return value


def to_shape(value: Any, option: str) -> Shape:
    """An integer or a tuple of them, as a tuple."""

    def whole(size: Any) -> int:
        if isinstance(size, float | np.floating) and float(size).is_integer():
            size = int(size)
        if isinstance(size, bool) or abs(operator.index(size)) >= 2**64:
            raise TypeError
        return operator.index(size)

    try:
        return tuple(map(whole, value if isinstance(value, tuple) else (value,)))
    except TypeError:
        hint = "Use // to divide." if isinstance(value, float) else "Write 1024 or (64, 64)."
        if isinstance(value, str):
            hint = "Leave out the quotes: only a shell needs them."
        if isinstance(value, np.ndarray):
            hint = "Use .size or .shape for its extent, or list(...) to make it choices."
        raise OptionError(
            f"{option} needs an integer or a tuple of integers, not {_brief(value)}.", hint
        ) from None
