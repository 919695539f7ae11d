"""Runs a condition that was written for single numbers on whole arrays of them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from clexplore.model.types import Array

_MOST_BRANCHES = 200
_KEEP_TRUTH = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
_MAY_OVERFLOW: dict[Any, Any] = {
    np.multiply: np.multiply,
    np.power: np.power,
    np.left_shift: np.ldexp,
}
_LARGEST = 2.0**53


class _Diverged(BaseException):
    """Python asked whether something is true, and that differs between the lanes."""

    def __init__(self, truth: Array) -> None:
        self.truth = truth


class _Lanes(NDArrayOperatorsMixin):
    """Stands for a number. Whatever might not give Python's own answer raises an exception."""

    def __init__(self, values: Array) -> None:
        self.values = values

    def __bool__(self) -> bool:
        truth = self.values.astype(bool, copy=False)
        if truth.all() or not truth.any():
            return bool(truth.all())
        raise _Diverged(truth)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> "_Lanes":
        if method != "__call__" or options or ufunc.nout != 1:
            raise TypeError
        arrays = [each.values if isinstance(each, _Lanes) else _number(each) for each in inputs]
        if ufunc not in _KEEP_TRUTH:  # True + True is 2.
            arrays = [each.astype(np.int64) if each.dtype == bool else each for each in arrays]
        if ufunc in _MAY_OVERFLOW and all(each.dtype.kind == "i" for each in arrays):
            first, second = (int(np.abs(each).max()) for each in arrays)
            if float(_MAY_OVERFLOW[ufunc](float(first), second)) > _LARGEST:
                raise OverflowError
        return _Lanes(ufunc(*arrays))

    def _refuse(self, *_: object, **__: object) -> Any:
        raise TypeError

    __array__ = __array_function__ = __repr__ = _refuse


def _number(value: Any) -> Array:
    if not is_number(value):
        raise TypeError
    return np.asarray(value)


def is_number(value: Any) -> bool:
    """One on which NumPy's arithmetic is Python's."""
    return isinstance(value, float | np.bool_) or (
        isinstance(value, int | np.int64) and abs(int(value)) < _LARGEST
    )


def holds_for_each(
    compute: Callable[[dict[str, Any]], Any], fixed: Mapping[str, Any], varying: Mapping[str, Array]
) -> Array | None:
    """Whether it holds, for arrays that broadcast together. None if it must be run one by one.

    Where `and`, `if` or `min` branch differently for different elements, each side is run again on
    its own elements, as a GPU does with a divergent branch.
    """
    branches = 0

    def run(arrays: Mapping[str, Array]) -> Array:
        nonlocal branches
        shape = np.broadcast_shapes(*(each.shape for each in arrays.values()))
        try:
            result = compute({**fixed, **{name: _Lanes(each) for name, each in arrays.items()}})
        except _Diverged as diverged:
            truth = np.broadcast_to(diverged.truth, shape)
        else:
            values = result.values if isinstance(result, _Lanes) else _number(result)
            return np.broadcast_to(values.astype(bool, copy=False), shape)
        if (branches := branches + 1) > _MOST_BRANCHES:
            raise RecursionError
        holds = np.empty(shape, bool)
        for side in (truth, ~truth):
            holds[side] = run({n: np.broadcast_to(each, shape)[side] for n, each in arrays.items()})
        return holds

    try:
        with np.errstate(all="raise"):
            return run(varying)
    except Exception:
        return None
