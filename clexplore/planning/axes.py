"""Finds a plan's axes, and turns its conditions into rules on them."""

import ast
import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np

from clexplore.model.errors import Error, OptionError
from clexplore.model.formula import Formula, expression
from clexplore.model.point import Point
from clexplore.model.spelling import spell
from clexplore.model.types import Array
from clexplore.planning.lanes import holds_for_each, is_number
from clexplore.planning.lattice import Rule
from clexplore.planning.resolver import Configuration, Resolver
from clexplore.planning.scope import MISSING, Undecided

MOST_CHOICES = 10**6
# What has shown no choices in so many cases is taken to have none.
_CASES_TO_LOOK_AT = 256
_MOST_CASES, _MOST_ONE_BY_ONE = 10**5, 5 * 10**6
_FAILED: Any = object()

Step = Callable[[Configuration], object]


def steps_with_choices(resolver: Resolver, sizes_only: bool = False) -> dict[str, Step]:
    """By axis, all that may have choices. One that has raises Undecided."""
    plan = resolver.plan
    names = () if sizes_only else (*plan.lets, *plan.defines)
    steps: dict[str, Step] = {axis: methodcaller("word", axis) for axis in resolver.word_choices}
    steps |= {name: partial(_named, name) for name in names}
    if plan.global_size is not None:
        steps["global"] = Configuration.global_size
    return steps | {"local": Configuration.given_local_size}


def _named(name: str, configuration: Configuration) -> Any:
    return configuration.scope.named(name)


@dataclass
class Axis:
    name: str
    picks: Sequence[Any]
    """MISSING stands for the cases in which it has no choices."""
    needs: tuple[int, ...] = ()
    """The earlier axes that its choices depend on."""
    cases: list[tuple[dict[int, int], list[int]]] = field(default_factory=list)
    """Digits of those axes, each with the digits that it leaves for this one."""

    def part(self, digit: int) -> dict[str, Any]:
        return {} if self.picks[digit] is MISSING else {self.name: self.picks[digit]}


class Axes(list[Axis]):
    """In the order in which they are met. Choices may depend on one another."""

    def __init__(self, resolver: Resolver) -> None:
        self._resolver, self._steps = resolver, steps_with_choices(resolver)
        self._places: dict[str, int | None] = {}
        for name in self._steps:
            self._find(name)

    def at(self, digits: Mapping[int, int]) -> Configuration:
        parts = (self[axis].part(digit) for axis, digit in sorted(digits.items()))
        return self._resolver.at({name: pick for part in parts for name, pick in part.items()})

    def _find(self, name: str) -> int | None:
        if name in self._places:
            return self._places[name]
        self._places[name] = None
        cases: list[tuple[dict[int, int], Sequence[Any]]] = []
        has_choices = False
        for digits, picks in self.cases(self._steps[name], name, {}):
            cases.append((digits, picks or [MISSING]))
            has_choices |= bool(picks)
            if len(cases) > (_MOST_CASES if has_choices else _CASES_TO_LOOK_AT):
                break
        if not has_choices:
            return None
        if len(cases) > _MOST_CASES or sum(len(picks) for _, picks in cases) > MOST_CHOICES:
            raise _too_many_choices(name)
        self._places[name] = len(self)
        self.append(_joined(name, cases) if cases[0][0] else Axis(name, cases[0][1]))
        return self._places[name]

    def cases(
        self, step: Step, own: str, digits: dict[int, int]
    ) -> Iterator[tuple[dict[int, int], Sequence[Any]]]:
        """Each way to decide the other axes that a step reads, and the choices it then has."""
        try:
            # An error comes again when the configuration is tried, and becomes its row.
            with contextlib.suppress(Error):
                step(self.at(digits))
        except Undecided as undecided:
            name, options = undecided.axis, undecided.options
            if len(options[: MOST_CHOICES + 1]) > MOST_CHOICES:
                raise _too_many_choices(name) from None
            picks = undecided.picks
        else:
            yield digits, ()
            return
        place = None if name == own else self._find(name)
        if place is None:
            yield digits, picks if name == own else ()
            return
        axis = self[place]
        own_digits = _digits_of(axis.picks, picks) if axis.needs else range(len(picks))
        for digit in own_digits:
            yield from self.cases(step, own, digits | {place: digit})

    def rules(self) -> list[Rule]:
        """Raises for a condition that is false whatever is chosen."""
        rules = [
            Rule((*axis.needs, place), partial(_is_offered, axis, place))
            for place, axis in enumerate(self)
            if axis.needs
        ]
        for whole in self._resolver.plan.where:
            for formula in _parts(whole):
                condition = _Condition(self, formula)
                if condition.axes:
                    rules.append(Rule(condition.axes, condition.holds, str(formula)))
                elif not condition.holds({}).all():
                    raise emptied(str(formula), is_alone=True)
        return rules


def emptied(label: str, is_alone: bool) -> OptionError:
    others = "" if is_alone else " of those that the other conditions allow"
    return OptionError(f"{label} leaves no configuration to run{others}.", "Loosen the condition.")


def _too_many_choices(name: str) -> OptionError:
    return OptionError(
        f"{name} has more than {MOST_CHOICES:,} choices, which is the limit.", "Give fewer."
    )


def _digits_of(everything: Sequence[Any], picks: Sequence[Any]) -> list[int]:
    places = {(type(pick), pick): digit for digit, pick in enumerate(everything)}
    return [places[type(pick), pick] for pick in picks]


def _joined(name: str, cases: list[tuple[dict[int, int], Sequence[Any]]]) -> Axis:
    """One axis with the choices of all the cases."""
    places: dict[tuple[type, Any], int] = {}
    offered = [
        (digits, [places.setdefault((type(pick), pick), len(places)) for pick in picks])
        for digits, picks in cases
    ]
    needs = tuple(sorted({axis for digits, _ in cases for axis in digits}))
    return Axis(name, [pick for _, pick in places], needs, offered)


def _distinct(digits: Mapping[int, Array]) -> tuple[list[dict[int, int]], Array]:
    """Each combination of the digits once, and which of them each element is."""
    arrays = np.broadcast_arrays(*digits.values())
    if not arrays:
        return [{}], np.zeros((), np.int64)
    widths = [int(each.max()) + 1 for each in arrays]
    codes, which = np.unique(np.ravel_multi_index(arrays, widths), return_inverse=True)
    rows = np.stack(np.unravel_index(codes, widths), axis=1).tolist()
    return [dict(zip(digits, row, strict=True)) for row in rows], which.reshape(arrays[0].shape)


def _is_offered(axis: Axis, place: int, digits: Mapping[int, Array]) -> Array:
    by_case = {Point({str(a): d for a, d in case.items()}): set(own) for case, own in axis.cases}
    shapes = {tuple(case) for case, _ in axis.cases}

    def holds(row: dict[int, int]) -> bool:
        keys = (Point({str(a): row[a] for a in shape}) for shape in shapes)
        return any(row[place] in by_case.get(key, ()) for key in keys)

    rows, which = _distinct(digits)
    return np.asarray(np.array([*map(holds, rows)])[which])


def _parts(condition: Formula) -> list[Formula]:
    """`a and b` is two conditions, and each can be applied sooner than the whole."""
    node = None if condition.is_function else ast.parse(condition.text, mode="eval").body
    is_joined = isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And)
    if not isinstance(node, ast.BoolOp) or not is_joined or ":=" in condition.text:
        return [condition]
    return [expression(ast.unparse(part), condition.option) for part in node.values]


class _Name:
    """The values of a name that a condition reads, each worked out once."""

    def __init__(self, axes: Axes, name: str) -> None:
        self._axes, self._name = axes, name
        self._known: dict[tuple[int, ...], Any] = {}
        self._own = next((axis for axis in axes if axis.name == name and not axis.needs), None)
        needed: set[int] = set()
        cases = axes.cases(lambda configuration: configuration.scope.lookup(name), "", {})
        for _, (digits, _) in zip(
            range(1 if self._own else _CASES_TO_LOOK_AT), cases, strict=False
        ):
            needed.update(digits)
        self.axes = tuple(sorted(needed))
        is_plain = self._own and all(map(is_number, self._own.picks))
        self._numbers = _as_numbers(self._own.picks) if self._own and is_plain else None

    def value(self, digits: Mapping[int, int]) -> Any:
        key = tuple(digits[axis] for axis in self.axes)
        if key not in self._known:
            try:
                own = self._axes.at({axis: digits[axis] for axis in self.axes})
                self._known[key] = own.scope.lookup(self._name)
            except (Error, Undecided):
                self._known[key] = _FAILED
        return self._known[key]

    def values(self, digits: Mapping[int, Array]) -> tuple[list[Any], Array]:
        """The distinct values, and which of them each element has."""
        rows, which = _distinct({axis: digits[axis] for axis in self.axes})
        return [*map(self.value, rows)], which

    def numbers(self, digits: Mapping[int, Array]) -> Array | None:
        if self._numbers is not None:
            return np.asarray(self._numbers[digits[self.axes[0]]])
        values, which = self.values(digits)
        numbers = _as_numbers(values) if all(map(is_number, values)) else None
        return None if numbers is None else np.asarray(numbers[which])


def _as_numbers(values: Sequence[Any]) -> Array | None:
    is_mixed = len({isinstance(value, float) for value in values}) > 1
    return None if is_mixed else np.array(values)


class _Condition:
    def __init__(self, axes: Axes, formula: Formula) -> None:
        self._all, self._formula = axes, formula
        names = {name: _Name(axes, name) for name in formula.names}
        self._varying = {name: each for name, each in names.items() if each.axes}
        fixed = {name: each.value({}) for name, each in names.items() if not each.axes}
        self._fixed = {name: value for name, value in fixed.items() if value is not MISSING}
        self.axes = tuple(sorted({axis for each in names.values() for axis in each.axes}))
        self._one_by_one = 0

    def holds(self, digits: Mapping[int, Array]) -> Array:
        numbers = {name: each.numbers(digits) for name, each in self._varying.items()}
        arrays = {name: array for name, array in numbers.items() if array is not None}
        if arrays and len(arrays) == len(numbers):
            holds = holds_for_each(self._formula.compute, self._fixed, arrays)
            if holds is not None and self._bears_out(holds, digits):
                return holds
        return self._each(digits)

    def _bears_out(self, holds: Array, digits: Mapping[int, Array]) -> bool:
        """Plain Python must agree on a few, since `is` and `isinstance` see no numbers in lanes."""
        holds, *arrays = np.broadcast_arrays(holds, *digits.values())
        places = np.linspace(0, holds.size - 1, 7).astype(int)
        few = {axis: array.flat[places] for axis, array in zip(digits, arrays, strict=True)}
        return bool((self._each(few) == holds.flat[places]).all())

    def _each(self, digits: Mapping[int, Array]) -> Array:
        """A case that fails is let through, and its error becomes its row; unless all do."""
        shape = np.broadcast_shapes(*(each.shape for each in digits.values()))
        self._one_by_one += math.prod(shape)
        if self._one_by_one > _MOST_ONE_BY_ONE:
            raise OptionError(
                f"{self._formula} would have to be worked out for over {_MOST_ONE_BY_ONE:,} "
                "combinations, one by one.",
                f"Split it into several {spell('where')} of fewer names, or use only arithmetic, "
                "comparisons, and, or, not, min and max on numbers.",
            )
        columns = []
        for each in self._varying.values():
            values, which = each.values(digits)
            columns.append([values[i] for i in np.broadcast_to(which, shape).ravel().tolist()])
        results, failures = [], 0
        for row in zip(*columns, strict=True) if columns else [()]:
            inputs = self._fixed | dict(zip(self._varying, row, strict=True))
            try:
                holds = self._formula.compute(inputs)
                results.append(bool(holds) if not getattr(holds, "ndim", 0) else _FAILED)
            except (Exception, SystemExit):
                results.append(_FAILED)
            failures += results[-1] is _FAILED
        if failures == len(results):
            self._explain({axis: int(each.flat[0]) for axis, each in digits.items()})
        return np.array(results, bool).reshape(shape)

    def _explain(self, digits: dict[int, int]) -> None:
        with contextlib.suppress(Undecided):
            if np.ndim(self._all.at(digits).scope.evaluate(self._formula)):
                raise OptionError(f"{self._formula} must be true or false, not an array.")
