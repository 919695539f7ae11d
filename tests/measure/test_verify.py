import numpy as np
import pytest

from clexplore import OptionError
from clexplore.measure.verify import verify


def outcome(got, expected, **tolerances):
    return verify("c", got, expected, np.full_like(got, 99), got.dtype, **tolerances)


@pytest.mark.parametrize(
    ("dtype", "close", "far"), [("f2", 1e-3, 2e-2), ("f4", 1e-7, 2e-6), ("f8", 2e-16, 1e-14)]
)
@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_tolerances_suit_the_type_at_any_scale(dtype, close, far, scale):
    got = np.full(4, scale, dtype)
    assert outcome(got, got.astype(float) * (1 + close)).passed
    assert not outcome(got, got.astype(float) * (1 + far)).passed
    assert outcome(got, got.astype(float) * (1 + far), rtol=2 * far).passed


def test_integers_are_exact_and_nan_equals_only_nan():
    assert not outcome(np.array([2**62]), [2**62 + 1]).passed
    assert outcome(np.array([np.nan, np.inf]), [np.nan, np.inf]).passed
    assert outcome(np.array([np.nan, 1.0]), [1.0, np.nan]).wrong == 2


@pytest.mark.parametrize(
    ("shape", "where", "words"),
    [
        (10, np.s_[3], "1 of 10 elements of c differs: c[3]."),
        (10, np.s_[1::2], "all of c[1:10:2]"),
        (10, [1, 2, 7], "scattered within c[1:8]"),
        ((4, 6), np.s_[:, 4:], "all of c[:, 4:6]"),
        ((4, 6, 2), np.s_[3], "all of c[3, :, :]"),
    ],
)
def test_it_says_where_the_wrong_elements_lie(shape, where, words):
    got = np.zeros(shape)
    got[where] = 1
    found = outcome(got, 0)
    assert words in found.message
    assert found.differences[0].index == tuple(np.argwhere(got)[0])
    assert (found.where > 0).sum() == got.reshape(*np.atleast_2d(got).shape[:2], -1).any(-1).sum()


def test_records_are_compared_by_field():
    got = np.array([(1, 2.0), (3, 4.0)], [("i", "i4"), ("x", "f4")])
    assert outcome(got, np.array([(2.0, 1), (4.5, 3)], [("x", "f8"), ("i", "i8")])).wrong == 1
    with pytest.raises(OptionError, match=r"field X.*Did you mean x"):
        outcome(got, np.zeros(2, [("i", "i4"), ("X", "f4")]))


@pytest.mark.parametrize("size", [64, 10**6])
def test_large_markers_do_not_excuse_errors_in_small_values(size):
    right = np.full(size, 1e9, np.float32)
    right[1:21] = np.arange(1, 21) * 100
    assert outcome(np.where(right < 1e9, right + 1, right), right).wrong == 20


def test_sums_that_cancel_pass():
    left, right = np.random.default_rng(0).standard_normal((2, 256, 256))
    assert outcome(left.astype("f4") @ right.astype("f4"), left @ right).passed
