"""Gives the explorer data of its own, so that what the notebook does later cannot reach it."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from clexplore.binding.packing import is_device_array
from clexplore.model.formula import Formula
from clexplore.model.plan import Plan

_OTHER_DATA = (np.random.Generator, np.random.RandomState, bytearray)


def with_own_data(plan: Plan) -> Plan:
    """Right values are copied with the inputs: one without the other would call a kernel wrong."""
    memo: dict[int, Any] = {}
    given = dict(plan.variables), dict(plan.lets), dict(plan.args), plan.expect
    variables, lets, args, expect = _copied(given, memo)
    expect = tuple((name, _copying(value) if name else value) for name, value in expect)
    return replace(plan, variables=variables, lets=lets, args=args, expect=expect)


def _copying(value: Any) -> Any:
    """A function may hand over an array of the notebook's."""
    if not isinstance(value, Formula):
        return value
    return replace(value, compute=lambda inputs: _copied(value.compute(inputs), {}))


def _copied(value: Any, memo: dict[int, Any]) -> Any:
    """Two names for one array stay one array."""
    if id(value) not in memo:
        memo[id(value)] = value  # For a container that holds itself.
        if is_device_array(value):
            memo[id(value)] = value.get()
        elif isinstance(value, _OTHER_DATA) or hasattr(type(value), "__array__"):
            memo[id(value)] = copy.deepcopy(value)
        elif type(value) is dict:
            memo[id(value)] = {key: _copied(item, memo) for key, item in value.items()}
        elif type(value) in (list, tuple):
            memo[id(value)] = type(value)(_copied(item, memo) for item in value)
    return memo[id(value)]
