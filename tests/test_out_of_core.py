"""Data that are read a block at a time give the answer of the same data in memory."""

import pickle
import tracemalloc

import h5py
import numpy as np
import pytest
import scipy.sparse
import zarr
from hypothesis import given
from hypothesis import strategies as st

from nnfactor import factorize
from nnfactor.data import chunked, intake, tiling
from nnfactor.data.chunked import Chunked
from nnfactor.data.dense import Dense
from nnfactor.data.factor import Factor
from nnfactor.data.intake import Input
from nnfactor.kernels.cells import Rule
from nnfactor_plugins import Beta

SHAPE = (13, 11, 9)
COUNTS = np.random.default_rng(0).poisson(4, SHAPE)
X = COUNTS + np.random.default_rng(1).random(SHAPE)
MASK = np.random.default_rng(2).random(SHAPE) > 0.2
WEIGHTS = np.random.default_rng(3).random(SHAPE) + 0.5
FLOAT = np.dtype(np.float64)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(tiling, "BLOCK_BYTES", 2400)


@pytest.fixture
def store(tmp_path):
    """Writes an array to a file of some kind, and opens it read-only."""
    files = []

    def write(kind, array):
        path, chunks = tmp_path / f"{len(list(tmp_path.iterdir()))}.{kind}", (4, 5, 4)[: array.ndim]
        chunks = tuple(map(min, chunks, array.shape))
        if kind == "npy":
            np.save(path, array)
            return np.load(path, mmap_mode="r")
        if kind == "zarr":
            zarr.create_array(path, data=array, chunks=chunks)
            return zarr.open_array(path, mode="r")
        with h5py.File(path, "w") as file:
            file.create_dataset("X", data=array, chunks=chunks if kind == "h5" else None)
        files.append(h5py.File(path))
        return files[-1]["X"]

    yield write
    for file in files:
        file.close()


def fit(data, sweeps=4, **options):
    return factorize(data, 3, max_iter=sweeps, tol=0, **options)


def assert_same_fit(found, expected, rtol=1e-8):
    np.testing.assert_allclose(found.history, expected.history, rtol=rtol)
    np.testing.assert_allclose(found.weights, expected.weights, rtol=rtol)
    for ours, theirs in zip(found.factors, expected.factors, strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours, theirs, rtol=rtol, atol=rtol * theirs.max())
    assert (found.n_missing, found.zero_floor) == (expected.n_missing, expected.zero_floor)


@st.composite
def tilings(draw):
    shape = draw(st.lists(st.integers(1, 6), min_size=2, max_size=4))
    return tuple(shape), [draw(st.integers(1, size)) for size in shape], draw(st.integers(0, len(shape) - 1))


@given(tilings(), st.sampled_from([64, 2**20]))
def test_blocks_give_the_products_of_the_unfolding(cut, budget):
    (shape, block, mode), rng = cut, np.random.default_rng(0)
    values, arrays = rng.random(shape), [rng.random((3, size)) for size in shape]
    storage = Chunked(shape, tiling.tile(shape, block), lambda place: Dense(values[place]))
    rule, unfolding = Rule(None, FLOAT), np.moveaxis(values, mode, 0).reshape(shape[mode], -1)
    others = [item for m, array in enumerate(arrays) if m != mode for item in (array, [9, m])]
    sums = storage.sums(rule, factors := [Factor(array) for array in arrays], mode, False)
    np.testing.assert_allclose(sums.numerator, np.einsum(values, range(len(shape)), *others, [9, mode]))
    assert storage.loss(rule, factors) == pytest.approx((values**2).sum() / 2)
    fibers = arrays[mode] @ unfolding
    np.testing.assert_allclose(storage.project(rule, mode, arrays[mode]), fibers)
    np.testing.assert_allclose(storage.expand(rule, mode, fibers), fibers @ unfolding.T)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiling, "BLOCK_BYTES", budget)
        np.testing.assert_allclose(storage.gram_times(rule, mode, arrays[mode]), fibers @ unfolding.T)


@given(st.lists(st.integers(1, 10**7), min_size=2, max_size=5), st.data())
def test_a_block_is_whole_chunks_within_the_budget(shape, data):
    grain = [data.draw(st.integers(1, min(size, 20))) for size in shape]
    block = tiling.stored_block(shape, 8, range(len(shape)), grain)
    assert all(0 < b <= s and (b == s or b % g == 0) for b, s, g in zip(block, shape, grain, strict=True))
    assert 8 * np.prod(block, dtype=object) <= tiling.BLOCK_BYTES


def test_a_wide_matrix_is_not_cut_into_single_rows():
    assert tiling.stored_block((1000, 10**7), 8, (0, 1), None) == [256, 2**15]


@pytest.mark.usefixtures("small_blocks")
class TestFiles:
    @pytest.mark.parametrize("kind", ["npy", "zarr", "h5", "hdf"])
    @pytest.mark.parametrize(
        "options", [{}, {"divergence": "kl", "penalty": "zellner", "init": "svd"}], ids=["plain", "zellner"]
    )
    def test_each_kind(self, store, kind, options):
        data = store(kind, X)
        assert isinstance(Input(data).storage(None, 3), Chunked)
        assert_same_fit(fit(data, **options), fit(X, **options))

    @pytest.mark.parametrize("kind", ["npy", "hdf"])
    @pytest.mark.parametrize("dtype", ["u1", ">i2", ">f8", "f2", ">f4", "?"])
    def test_stored_types(self, store, kind, dtype):
        values, single = COUNTS.astype(dtype), dtype[-2:] in ("f2", "f4")
        expected = fit(values.astype(np.float32 if single else np.float64))
        assert_same_fit(fit(store(kind, values)), expected, 2e-3 if single else 1e-8)

    def test_fortran_order_and_views_of_a_map(self, store):
        assert_same_fit(fit(store("npy", np.asfortranarray(X))), fit(X))
        view = np.asarray(store("npy", X)).transpose(1, 2, 0)[::-1, 1:]
        assert isinstance(Input(view).storage(None, 3), Chunked)
        assert_same_fit(fit(view), fit(view.copy()))

    @pytest.mark.parametrize("kind", ["npy", "zarr", "h5"])
    def test_masks_and_weights_in_files(self, store, kind):
        for mask, weights in ((MASK, WEIGHTS), (MASK[:, :1].astype(int) | 1, WEIGHTS[:1])):
            expected = fit(X, mask=mask, cell_weights=weights)
            stored = {"mask": store(kind, mask), "cell_weights": store(kind, weights)}
            assert_same_fit(fit(store(kind, X), **stored), expected)
            assert_same_fit(fit(X, **stored), expected)

    def test_sparse_data_under_a_mask_in_a_file(self, store):
        values = (X * (COUNTS > 4))[0]
        for mask in (MASK[0], MASK[0].astype(np.uint8)):
            found = fit(scipy.sparse.csr_array(values), mask=store("zarr", mask), divergence="kl")
            assert_same_fit(found, fit(values, mask=mask, divergence="kl"))

    def test_missing_cells_in_some_blocks_only(self, store):
        holed = X.copy()
        holed[8:, :, :2] = np.nan
        holed[:4, :5] = np.nan
        expected = fit(holed, divergence="kl")
        assert_same_fit(fit(store("zarr", holed), divergence="kl"), expected)
        assert_same_fit(fit(np.ma.array(store("npy", X), mask=np.isnan(holed)), divergence="kl"), expected)

    def test_errors_speak_of_the_whole_array(self, store):
        values = X.copy()
        values[2, 0, 0], values[12, 7, 3] = -1, -2
        with pytest.raises(ValueError, match=r"2 negative cells, down to -2 at \(12, 7, 3\)"):
            fit(store("zarr", values), divergence="kl")
        with pytest.raises(ValueError, match="overflows"):
            fit(store("npy", np.full(SHAPE, 5e305)))
        with pytest.raises(ValueError, match="cell_weights must be finite and nonnegative"):
            fit(store("npy", X), cell_weights=store("npy", values))

    @pytest.mark.parametrize("kind", ["npy", "zarr"])
    @pytest.mark.parametrize("sample_mode", [0, 2])
    def test_transform_and_impute(self, store, kind, sample_mode):
        model, data, mask = fit(X, sample_mode=sample_mode), store(kind, X), store(kind, MASK)
        for method in ("fit", "pinv"):
            np.testing.assert_allclose(model.transform(data, method), model.transform(X, method), rtol=1e-8)
        np.testing.assert_allclose(model.transform(data, mask=mask), model.transform(X, mask=MASK), atol=1e-2)
        np.testing.assert_allclose(model.impute(data, mask=mask), model.impute(X, mask=MASK), atol=1e-3)

    def test_a_map_takes_no_more_passes_than_the_array(self, store, monkeypatch):
        monkeypatch.setattr(tiling, "BLOCK_BYTES", 2**16)
        values, visited, run = np.random.default_rng(0).random((32, 30, 30)), [], Dense._pass
        monkeypatch.setattr(
            Dense, "_pass", lambda self, *rest: visited.append(np.prod(self.shape)) or run(self, *rest)
        )
        fit(store("npy", values), solver="mu")
        assert len(set(visited)) > 1
        assert sum(visited) <= (2 * 4 + 2) * values.size


@pytest.mark.parametrize(("kind", "dtype"), [("npy", "i2"), ("npy", ">i2"), ("hdf", "f8")])
def test_a_file_is_never_held_whole(store, monkeypatch, kind, dtype):
    monkeypatch.setattr(tiling, "BLOCK_BYTES", 2**19)
    values = np.random.default_rng(0).integers(0, 9, (128, 128, 128)).astype(dtype)
    data = store(kind, values)

    def use(array):
        fit(array, 1, penalty={0: "zellner"}).transform(array)

    use(data[:4])  # Compiles.
    tracemalloc.start()
    try:
        use(data)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 6 * tiling.BLOCK_BYTES < values.nbytes


def test_a_tensor_with_large_products_is_cut_in_memory(monkeypatch):
    options = {"mask": MASK, "penalty": "zellner", "init": "svd"}
    expected = fit(X, **options)
    monkeypatch.setattr(chunked, "_SMALL_WORKSPACE", 1)
    assert isinstance(Input(X).storage(None, 3), Chunked)
    assert_same_fit(fit(X, **options), expected)


def test_sparse_data_whose_zeros_count_go_through_dense_blocks(monkeypatch):
    monkeypatch.setattr(intake, "_COPIED_CELLS", 50)
    values = X * (COUNTS > 4)
    data = scipy.sparse.coo_array(values)
    assert isinstance(Input(data).storage(Beta(0.5), 3), Chunked)
    assert_same_fit(fit(data, divergence=Beta(0.5)), fit(values, divergence=Beta(0.5)))
    assert_same_fit(fit(data, cell_weights=WEIGHTS), fit(values, cell_weights=WEIGHTS))


@pytest.mark.parametrize("convert", [np.array, scipy.sparse.coo_array])
def test_a_pickled_block_reads_its_own_cells(convert):
    data, factors = convert(X), [Factor(np.ones((1, size))) for size in SHAPE]
    block, rule = Input(data).storage(None, 1), Rule(None, FLOAT)
    for _ in range(3):
        block.sums(pickle.loads(pickle.dumps(rule)), factors, 0, False)
    assert len(block._sources) == 1
    copy = pickle.loads(pickle.dumps(block))
    data *= 0
    np.testing.assert_allclose(copy.sums(rule, factors, 0, False).numerator[0], X.sum(axis=(1, 2)))
