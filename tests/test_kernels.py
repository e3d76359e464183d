"""The compiled loops against NumPy, on shapes around every vector, tile, batch and task edge.

One plain sweep from a known start shows each mode's numerator and denominator, and the loss.
"""

import math
import os
import subprocess
import sys

import numba
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from llvmlite import binding
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import nnls

import reference
from nnfactor import factorize
from nnfactor.kernels.dense import LONGEST_SUM, TILE_BYTES, TILE_HEIGHT
from nnfactor.kernels.scan import scan
from nnfactor.kernels.sparse import BATCH, TASK
from nnfactor.plugin import exp, log, power
from nnfactor_plugins import Smooth, Toeplitz, Zellner
from reference import DIVERGENCES, Problem, model, model_of, random_factors

pytestmark = pytest.mark.filterwarnings("ignore:.*(are dead|every cell missing)")

DTYPES = [np.float32, np.float64]
RANKS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33, 65]


def around(*edges):
    return [edge + offset for edge in edges for offset in (-1, 0, 1)]


def noise(shape, dtype=np.float64, seed=0):
    return np.random.default_rng(seed).uniform(0.1, 2, shape).astype(dtype)


def assert_one_sweep(data, rank, name, dense=None, weights=None, **options):
    """`dense` is what `data` stands for, with NaN in its missing cells."""
    dense = np.asarray(data if dense is None else dense, np.float64)
    start, case = random_factors(dense.shape, rank), f"shape {dense.shape}, rank {rank}"
    options |= {"divergence": name, "cell_weights": weights, "solver": "mu", "max_iter": 1, "tol": 0}
    fit = factorize(data, rank, init=start, **options)
    problem, wanted = Problem(dense, DIVERGENCES[name], weights=weights), list(start)
    seen = ~np.isnan(dense) * (1.0 if weights is None else weights)
    for mode in range(dense.ndim):
        num, den, b, a = reference.divergence_term(
            problem.divergence, np.nan_to_num(dense), wanted, mode, seen
        )
        step = np.divide(num, den, out=np.ones_like(num), where=den > 0) ** (1 / (a - b))
        wanted[mode] = np.maximum(wanted[mode] * step, 1e-100)
    # The solver's floor, summed over thousands of empty rows, is what limits float64.
    rtol, observed = 3e-5 if data.dtype == np.float32 else 1e-7, seen > 0
    assert_allclose(model_of(fit)[observed], model(wanted)[observed], rtol, rtol / 10, err_msg=case)
    assert fit.loss == pytest.approx(problem.loss(wanted), rel=10 * rtol, abs=rtol * dense.size / 100), case


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["frobenius", "kl", "is"])
def test_dense_edges(name, dtype):
    tile = TILE_BYTES // np.dtype(dtype).itemsize
    heights = [1, 2, *around(4, TILE_HEIGHT, 2 * TILE_HEIGHT, 128, 256)]
    widths = [1, 2, *around(4, 8, 16, 32, 48, 64, tile, 2 * tile)]
    rng = np.random.default_rng(0)
    for width in widths:
        for height in rng.choice(heights, 5, replace=False):
            assert_one_sweep(noise((height, width), dtype), int(rng.choice(RANKS)), name)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["frobenius", "kl", "is"])
def test_dense_tall_wide_and_large(name, dtype):
    for index, length in enumerate(around(512, 1024, LONGEST_SUM, 2 * LONGEST_SUM)):
        short = [1, 3, 17, 49][index % 4]
        assert_one_sweep(noise((length, short), dtype), RANKS[index], name)
        assert_one_sweep(noise((short, length), dtype), RANKS[index], name)
    assert_one_sweep(noise((1031, 1027), dtype), 5, name)


@pytest.mark.parametrize("name", ["frobenius", "kl"])
def test_dense_tensors(name):
    for shape in [
        (1, 1, 1),
        (17, 1, 33),
        (2, 130, 3),
        (65, 5, 7),
        (3, 4, 257),
        (5, 3, 2, 17),
        (2, 3, 1, 5, 4, 3),
    ]:
        for rank in (1, 5, 17):
            assert_one_sweep(noise(shape), rank, name)


@pytest.mark.parametrize("name", ["frobenius", "kl"])
def test_strided(name):
    matrix, tensor = noise((70, 531)), noise((20, 13, 34))
    views = [matrix.T, matrix[::2], matrix[:, ::2], matrix[::-1, ::-1], matrix[3:, 5:-1], matrix[:, 7:8]]
    views += [tensor.T, tensor.transpose(1, 0, 2), tensor[:, ::2], tensor[::-1, 1:, ::3], tensor[:, :, 2:]]
    views += [np.broadcast_to(matrix[0], (19, 531)), np.broadcast_to(matrix[:, :1], (70, 50))]
    for view in views:
        assert_one_sweep(view, 5, name)


@pytest.mark.parametrize("dtype", DTYPES)
def test_missing_and_weighted(dtype):
    rng = np.random.default_rng(0)
    for index, shape in enumerate([(15, 17), (17, 63), (33, 257), (129, 5), (3, 1025), (9, 7, 33)]):
        data = np.where(rng.random(shape) < 0.2, np.nan, noise(shape)).astype(dtype)
        assert_one_sweep(data, RANKS[2 * index], "kl")
        assert_one_sweep(data, RANKS[2 * index], "kl", weights=noise(shape, dtype, seed=1))
        assert_one_sweep(data, RANKS[2 * index], "kl", weights=noise(shape[::-1], dtype, seed=1).T)


def rows_of_length(lengths, dtype):
    rng, width = np.random.default_rng(0), max(lengths) + 3
    return noise((len(lengths), width), dtype) * np.array([rng.permutation(width) < n for n in lengths])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["frobenius", "kl"])
def test_sparse_edges(name, dtype):
    patterns = [
        [0, 0, 1, 2, 3, 0, *around(4, 8, BATCH, 2 * BATCH), 0],
        [*around(TASK), 0, 0, 3 * TASK + 5, 1],
        [3 * TASK],
        [2, *[0] * (2 * TASK), 1, 3, *[0] * TASK],
        [1] * (BATCH + 1) + [2] * TASK,
    ]
    for index, lengths in enumerate(patterns):
        dense = rows_of_length(lengths, dtype)
        for matrix, rank in ((dense, RANKS[index]), (dense.T, RANKS[-2 - index])):
            stored = scipy.sparse.csr_array(matrix)
            assert_one_sweep(stored, rank, name, matrix)
            assert_one_sweep(stored, rank, name, np.where(matrix > 0, matrix, np.nan), mask="stored")


@pytest.mark.parametrize("name", ["frobenius", "kl"])
def test_sparse_tensors(name):
    for index, shape in enumerate([(2, 90, 110), (33, 1, 17), (9, 8, 7, 30), (3, 4, 2, 5, 6)]):
        dense = noise(shape) * (noise(shape, seed=1) < 1)
        assert_one_sweep(scipy.sparse.coo_array(dense), RANKS[3 * index + 1], name, dense)


@pytest.mark.parametrize("dtype", DTYPES)
def test_coordinate_descent_edges(dtype):
    """With one factor fixed, the default solver must end at the nonnegative least-squares solution."""
    for size, rank in zip([1, *around(32, 64, 128), 513], RANKS, strict=False):
        basis, data = np.eye(80, rank) + noise((80, rank)) / 30, noise((size, 80), dtype) ** 4
        fit = factorize(data, rank, fixed={1: basis.astype(dtype)}, max_iter=100, tol=0)
        wanted = [nnls(basis, row)[0] for row in data]
        assert_allclose(fit.factors[0] * fit.weights, wanted, atol=2e-3 if dtype == np.float32 else 1e-5)


@pytest.mark.parametrize(
    "penalty", [Toeplitz(0.7, strength=2), Smooth(strength=2), Zellner(strength=2)], ids=repr
)
def test_penalty_edges(penalty):
    for shape, rank in zip(
        [(2, 3), (17, 2), (5, 130), (513, 4), (4, 33, 5), (3, 2, 65, 2)], RANKS, strict=False
    ):
        data, start = noise(shape), random_factors(shape, rank)
        for stored in (data, scipy.sparse.coo_array(data)):
            fit = factorize(stored, rank, penalty=penalty, init=start, solver="mu", max_iter=1, tol=0)
            assert_allclose(
                model_of(fit), model(reference.problem_of(fit, data).iterate(start, 1)), rtol=1e-8
            )


def test_long_float32_sums_do_not_drift():
    data = noise((3, 1_000_000), np.float32)
    assert_one_sweep(data, 2, "kl")
    assert_one_sweep(scipy.sparse.csr_array(data), 2, "kl", data)


@pytest.mark.parametrize("kind", ["dense", "tensor", "sparse"])
@pytest.mark.parametrize(("name", "penalty"), [("frobenius", None), ("kl", "l1")])
def test_results_do_not_depend_on_the_thread_count(name, penalty, kind):
    data = noise((60, 50, 200) if kind == "tensor" else (300, 3000), np.float32)
    data = scipy.sparse.csr_array(data * (data > 1.5)) if kind == "sparse" else data
    one, *others = (
        factorize(data, 9, divergence=name, penalty=penalty, n_threads=n, max_iter=4, tol=0)
        for n in (1, 2, 1000)
    )
    for fit in others:
        assert fit.loss == one.loss
        for found, wanted in zip(fit.factors, one.factors, strict=True):
            assert_array_equal(found, wanted)


@numba.njit
def elementary(x, t, exponents):
    out = np.empty((3, len(x)), x.dtype)
    for i in range(len(x)):
        out[0, i], out[1, i], out[2, i] = log(x[i]), exp(t[i]), power(x[i], exponents[i])
    return out


@pytest.mark.parametrize("dtype", DTYPES)
def test_log_exp_and_power_are_accurate(dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    reach = 0.95 * math.log(limits.max)
    t = np.concatenate([rng.uniform(-size, size, 20_000) for size in (reach, 1, 1e-4)]).astype(dtype)
    x, exponents = np.exp(t), rng.uniform(-1, 1, len(t)).astype(dtype)
    logs, exps, powers = elementary(x, t, exponents)
    x, t = x.astype(np.longdouble), t.astype(np.longdouble)
    assert (np.abs(logs - np.log(x)) <= 4 * limits.eps * np.abs(np.log(x))).all()
    # An argument's own rounding moves exp by |t| roundings.
    assert (np.abs(exps / np.exp(t) - 1) <= limits.eps * (4 + np.abs(t))).all()
    assert (np.abs(powers / x**exponents - 1) <= limits.eps * (4 + 4 * np.abs(t))).all()


@pytest.mark.parametrize("dtype", DTYPES)
def test_log_exp_and_power_saturate(dtype):
    limits = np.finfo(dtype)
    x, t = np.array([[1, 0, limits.max, limits.smallest_subnormal], [0, -1e30, 1e30, -np.inf]], dtype)
    found = elementary(x, t, np.full(4, 3, dtype))
    assert_array_equal(found[:, 0], [0, 1, 1])
    assert np.isfinite(found).all()
    assert found[0, 1] < -80 and found[1, 1] < 1e-30 and found[1, 2] > 1e30


@pytest.mark.parametrize(
    ("cpu", "features"), [("generic", ""), ("haswell", "+avx,+avx2,+fma")], ids=["generic", "avx2"]
)
def test_other_processors(cpu, features):
    """Tiles take their size from the vector width, so a narrower processor runs other code."""
    if features and not binding.get_host_cpu_features().get("avx2"):
        pytest.skip("this processor has no AVX2")
    script = (
        "import numpy as np, test_kernels as t\n"
        "for dtype in t.DTYPES: t.test_dense_edges('kl', dtype)\n"
        "t.test_sparse_edges('kl', np.float32)\n"
        "t.test_coordinate_descent_edges(np.float32)\n"
    )
    environment = os.environ | {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    done = subprocess.run(
        [sys.executable, "-Wignore::UserWarning", "-c", script],
        cwd=os.path.dirname(__file__),
        env=environment,
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr.decode()


@given(
    shape=st.sampled_from([(1, 1), (7, 19), (600, 250)]),
    unit=st.sampled_from([1e-290, 1.0, 1e290]),
    growth=st.sampled_from([-12, 0, 12]),
    weighted=st.booleans(),
    seed=st.integers(0, 99),
)
def test_the_scan_finds_the_norm_in_any_unit(shape, unit, growth, weighted, seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=shape) * np.logspace(0, growth, shape[0])[:, None]
    values[rng.random(shape) < 0.1] = np.nan
    weights = rng.random(shape) * (rng.random(shape) < 0.8) if weighted else None
    wanted = np.sqrt(np.nansum(values**2 * (weights if weighted else 1)))
    assert scan(values * unit, weights).norm / unit == pytest.approx(wanted, rel=1e-12)


@pytest.mark.parametrize("width", [15, 16, 17, 129])
def test_every_fourth_column_of_a_large_array(width):
    data = noise((2**18 // width + 1, 4 * width))[:, 3::4]
    assert_one_sweep(data, 3, "is")
