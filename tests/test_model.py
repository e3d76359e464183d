"""`reconstruct`, `impute` and `split`, against the model formed whole in NumPy."""

import functools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from nnfactor import factorize

SHAPES = st.sampled_from([(1, 1), (7, 5), (9, 1031), (1031, 3), (6, 5, 7), (3, 2, 5, 4)])
LAYOUTS = st.sampled_from([np.asarray, np.asfortranarray, lambda array: np.repeat(array, 2, -1)[..., ::2]])
REALS = st.sampled_from([np.float32, np.float64])


def model_of(fit, components=None):
    columns = range(fit.rank) if components is None else components
    return sum(
        float(fit.weights[k])
        * functools.reduce(np.multiply.outer, [f[:, k].astype(float) for f in fit.factors])
        for k in columns
    )


def fitted(data, rank=3, sample_mode=0):
    """A fit with random factors, which knows `data` as its training data."""
    rng, real = np.random.default_rng(1), data.dtype
    others = tuple(mode for mode in range(data.ndim) if mode != sample_mode % data.ndim)
    fit = replace(
        factorize(np.ones((2, 2)), 1),
        weights=rng.uniform(1, 9, rank).astype(real),
        factors=[rng.uniform(0.1, 1, (size, rank)).astype(real) for size in data.shape],
        sample_mode=sample_mode % data.ndim,
        sample_totals=np.nansum(data, others, np.float64),
    )
    return replace(fit, loss=np.nansum((data - model_of(fit)) ** 2) / 2)


@given(SHAPES, LAYOUTS, REALS, st.sampled_from([0, -1]), st.booleans())
def test_the_training_data_are_imputed_from_the_model(shape, layout, real, sample_mode, masked):
    rng = np.random.default_rng(0)
    data, seen = rng.uniform(1, 2, shape).astype(real), rng.random(shape) < 0.8
    seen.flat[0] = True
    holed = np.where(seen, data, np.nan)
    data, mask = (layout(data), seen) if masked else (layout(holed), None)
    fit, before = fitted(holed, sample_mode=sample_mode), data.copy()
    found = fit.impute(data, mask=mask)
    assert found.dtype == real
    assert_array_equal(found[seen], data[seen])
    assert_allclose(found[~seen], model_of(fit)[~seen], rtol=1e-5)
    assert_allclose(fit.reconstruct(), model_of(fit), rtol=1e-5)
    assert_array_equal(data, before)


@given(SHAPES, LAYOUTS, REALS, st.sampled_from([np.float32, np.complex64, np.int16]))
def test_parts_are_the_data_times_each_groups_share(shape, layout, real, dtype):
    rng, groups = np.random.default_rng(0), [[3, 0], 1, (1, 1, 2), range(4)]
    fit = fitted(rng.random(shape).astype(real), 4)
    data = rng.normal(0, 100, shape) + (1j * rng.random(shape) if np.dtype(dtype).kind == "c" else 0)
    data = layout(data.astype(dtype))
    for part, group in zip(fit.split(data, groups), ([0, 3], [1], [1, 2], range(4)), strict=True):
        assert part.dtype == np.result_type(data, real)
        assert_allclose(part, data * model_of(fit, group) / model_of(fit), rtol=1e-5, atol=1e-20)


def test_a_cell_without_a_model_is_shared_by_the_size_of_the_groups():
    fit = fitted(np.random.default_rng(0).random((6, 5)), 4)
    fit.factors[1][2] = 0
    small, large = fit.split(np.full((6, 5), 8.0), [[0], [1, 2, 3]])
    assert (small[:, 2] == 2).all() and (large[:, 2] == 6).all()


def test_shares_do_not_depend_on_the_units():
    data = np.random.default_rng(0).random((6, 5), np.float32)
    fit = fitted(data)
    tiny = replace(fit, weights=fit.weights * np.float32(2.0**-125))
    assert_allclose(tiny.split(data, [[0], [1, 2]]), fit.split(data, [[0], [1, 2]]), rtol=1e-5)


def test_text_cannot_be_split():
    with pytest.raises(TypeError, match="real or complex"):
        fitted(np.ones((2, 2))).split([["1", "2"], ["3", "4"]], [[0]])


def test_mirrored_samples_are_not_taken_for_the_training_data():
    rng = np.random.default_rng(0)
    half = rng.random((2, 20))
    truth = rng.random((50, 4)) @ np.vstack([half, half[:, ::-1]])
    holed = np.where(rng.random(truth.shape) < 0.1, np.nan, truth)
    fit, mirrored = factorize(holed, 4), holed[:, ::-1]
    model = fit.reconstruct(fit.transform(mirrored))
    assert_allclose(fit.impute(mirrored), np.where(np.isnan(mirrored), model, mirrored))


def test_the_parts_of_a_masked_array_are_masked():
    data = np.ma.masked_greater(np.random.default_rng(0).random((20, 10)), 0.95)
    first, second = factorize(data, 2).split(data, [[0], [1]])
    assert_array_equal(first.mask, data.mask)
    assert_allclose((first + second).compressed(), data.compressed())
