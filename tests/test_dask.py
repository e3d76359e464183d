"""A Dask array gives the answer of the same data in memory, on a local scheduler and on a cluster."""

import gc
import math
import os
import signal
import time
import weakref

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import sparse
import xarray
import zarr
from distributed import Client, LocalCluster, get_task_stream
from hypothesis import given, settings
from hypothesis import strategies as st

from nnfactor import available
from nnfactor.data import chunked, scheduled, tiling
from nnfactor.data.factor import Factor
from nnfactor.data.intake import Input
from nnfactor.kernels.cells import Rule
from nnfactor.kernels.threads import available_threads
from nnfactor_plugins import Beta, Bregman
from test_out_of_core import COUNTS, FLOAT, MASK, SHAPE, WEIGHTS, X, assert_same_fit, fit

UNEVEN = ((1, 0, 7, 5), (8, 3), (9, 0))
THIN = X * (COUNTS > 4)
LABELS = np.arange(SHAPE[0]) % 3


def chunks_of(values, convert=None, chunks=UNEVEN):
    array = da.from_array(values, chunks[: values.ndim])
    return array if convert is None else array.map_blocks(convert, meta=convert(values[:1]))


@st.composite
def grids(draw):
    shape = draw(st.lists(st.integers(1, 6), min_size=2, max_size=4))
    edges = [sorted(draw(st.lists(st.integers(0, size), max_size=2))) for size in shape]
    chunks = tuple(tuple(np.diff([0, *at, size]).tolist()) for at, size in zip(edges, shape, strict=True))
    return tuple(shape), chunks, draw(st.integers(0, len(shape) - 1))


@settings(max_examples=20)
@given(grids(), st.sampled_from([None, scipy.sparse.coo_array]))
def test_any_chunks_give_the_products_of_the_unfolding(grid, convert):
    (shape, chunks, mode), rng = grid, np.random.default_rng(0)
    values, arrays = rng.random(shape).round(), [rng.random((3, size)) for size in shape]
    storage, rule = Input(chunks_of(values, convert, chunks)).storage(None, 3), Rule(None, FLOAT)
    others = [item for m, array in enumerate(arrays) if m != mode for item in (array, [9, m])]
    sums = storage.sums(rule, factors := [Factor(array) for array in arrays], mode, False)
    np.testing.assert_allclose(sums.numerator, np.einsum(values, range(len(shape)), *others, [9, mode]))
    assert storage.loss(rule, factors) == pytest.approx(values.sum() / 2)
    unfolding = np.moveaxis(values, mode, 0).reshape(shape[mode], -1)
    expected = arrays[mode] @ unfolding @ unfolding.T
    np.testing.assert_allclose(storage.gram_times(rule, mode, arrays[mode]), expected)
    np.testing.assert_allclose(storage.survey.slices[mode][0], unfolding.sum(axis=1))


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "mu"},
        {"init": "svd"},
        {"fixed": {1: X[0, :, :2]}},
        {"penalty": "zellner", "scale": "raw"},
        *({"divergence": name} for name in ("kl", "is", "reverse-kl")),
        *({"penalty": name, "labels": LABELS} for name in available()["penalties"]),
    ],
    ids=lambda options: str(next(iter(options.items())))[:30],
)
def test_every_kind_of_fit(options):
    assert_same_fit(fit(chunks_of(X), 3, **options), fit(X, 3, **options))


def test_missing_cells_and_weights():
    expected = fit(X, mask=MASK)
    assert_same_fit(fit(chunks_of(np.where(MASK, X, np.nan))), expected)
    assert_same_fit(fit(da.ma.masked_array(chunks_of(X), chunks_of(~MASK))), expected)
    assert_same_fit(fit(X, mask=da.from_array(MASK, 5)), expected)
    for mask, weights in ((MASK, WEIGHTS), (MASK[:, :, :1] | (COUNTS[:, :, :1] > 0), WEIGHTS[:1])):
        expected = fit(X, 2, mask=mask, cell_weights=weights)
        for wrap in (np.asarray, lambda array: da.from_array(array, 5), zarr.array):
            assert_same_fit(fit(chunks_of(X), 2, mask=wrap(mask), cell_weights=wrap(weights)), expected)


@pytest.mark.parametrize("convert", [sparse.COO, scipy.sparse.coo_array, scipy.sparse.csc_matrix])
def test_sparse_chunks(convert):
    values, mask = (THIN[..., 0], MASK[..., 0]) if convert is scipy.sparse.csc_matrix else (THIN, MASK)
    data, whole = chunks_of(values, convert), scipy.sparse.coo_array(values)
    for options in (
        {"divergence": "kl", "penalty": "zellner", "init": "svd"},
        {"divergence": Beta(0.5)},
        # No cells can be held out of sparse chunks to choose the shrinkage.
        {"mask": "stored", "shrinkage": 2},
        {"mask": mask, "shrinkage": 2},
        {"mask": scipy.sparse.coo_array(mask), "shrinkage": 2},
    ):
        model = fit(whole, 2, **options)
        assert_same_fit(fit(data, 2, **options), model)
    for each in (data, whole, values):
        assert_same_fit(fit(each, 2, mask=chunks_of(mask, convert, (5, 5, 5)), shrinkage=2), model)
    np.testing.assert_allclose(model.transform(data), model.transform(whole), rtol=1e-6)
    np.testing.assert_allclose(model.impute(data, mask="stored"), model.impute(whole, mask="stored"))


def test_chunks_that_are_cut_again(monkeypatch):
    data, expected = da.from_array(X, (7, 11, 9)), fit(X, 1, penalty={0: "zellner"})
    monkeypatch.setattr(chunked, "_SMALL_WORKSPACE", 200)
    assert isinstance(Input(X[:7]).storage(None, 3), chunked.Chunked)
    assert_same_fit(fit(data, 1, penalty={0: "zellner"}), expected)


def test_a_data_array_keeps_its_names():
    found = fit(xarray.DataArray(X, dims=("a", "b", "c")).chunk(b=4))
    assert_same_fit(found, fit(X))
    assert [axis.name for axis in found.axes] == ["a", "b", "c"]


@pytest.mark.parametrize("sample_mode", [0, 1])
def test_transform_and_impute(monkeypatch, sample_mode):
    monkeypatch.setattr(tiling, "BLOCK_BYTES", 2400)
    model, data = fit(X, sample_mode=sample_mode), chunks_of(X)
    for method in ("fit", "orthogonal"):
        np.testing.assert_allclose(model.transform(data, method), model.transform(X, method), rtol=1e-8)
    expected = model.transform(X, mask=MASK)
    np.testing.assert_allclose(model.transform(data, mask=da.from_array(MASK, 5)), expected, atol=1e-2)
    np.testing.assert_allclose(model.impute(data, mask=MASK), model.impute(X, mask=MASK), atol=1e-3)


def test_bad_arrays_are_refused():
    data = da.from_array(X, 5)
    with pytest.raises(ValueError, match=r"the data is a Dask array with unknown chunk sizes.*compute_chunk"):
        fit(data[data[:, 0, 0] > 3])
    with pytest.raises(ValueError, match=r"has shape \(., ., 1\), but the array declares"):
        fit(data.map_blocks(lambda chunk: chunk[..., :1]))
    with pytest.raises(ValueError, match='mask="stored" needs sparse data'):
        fit(data, mask="stored")
    with pytest.raises(ValueError, match=r"1 negative cells, down to -1 at \(12, 7, 3\)"):
        fit(da.where(data == X[12, 7, 3], -1, data), divergence="kl")


def test_a_local_scheduler_holds_few_chunks_and_one_thread_a_task(monkeypatch):
    chunks, alive, threads = [], [], set()

    def read(chunk):
        alive.append(sum(reference() is not None for reference in chunks))
        chunks.append(weakref.ref(chunk := chunk.copy()))
        return chunk

    open_block, expected = chunked.Dense, fit(X, 1, init="svd")
    monkeypatch.setattr(chunked, "Dense", lambda *a: threads.add(available_threads()) or open_block(*a))
    data = da.from_array(X, (1, 6, 9)).map_blocks(read, meta=X)
    with dask.config.set(scheduler="synchronous"):
        assert_same_fit(fit(data, 1, init="svd"), expected)
    assert max(alive) <= 2
    assert threads == {1}


def test_partial_sums_meet_in_a_tree():
    graphs = []

    def get(graph, keys, **options):
        graphs.append(graph)
        return dask.get(graph, keys)

    with dask.config.set(scheduler=get):
        assert_same_fit(fit(da.from_array(X, (1, 2, 9)), 1), fit(X, 1))
    sums = [task for graph in graphs for key, task in graph.items() if key[0].startswith("nnfactor-sum")]
    assert max(len(task.dependencies) for task in sums) == scheduled.FAN_IN


class TestCluster:
    @pytest.fixture(scope="class")
    @staticmethod
    def client():
        options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
        with (
            LocalCluster(
                n_workers=2,
                threads_per_worker=1,
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                **options,
            ) as cluster,
            Client(cluster) as client,
        ):
            yield client

    def test_uneven_chunks_with_a_penalty_that_reads_the_data(self, client):
        options = {"divergence": "kl", "penalty": ["zellner", "fisher"], "labels": LABELS, "init": "svd"}
        assert_same_fit(fit(chunks_of(X), 2, **options), fit(X, 2, **options))

    def test_sparse_chunks(self, client):
        data = chunks_of(THIN, scipy.sparse.coo_array)
        assert_same_fit(fit(data, 2, penalty="zellner"), fit(THIN, 2, penalty="zellner"))

    def test_a_persisted_array_with_a_mask(self, client):
        data, model = chunks_of(X).persist(), fit(X, 2, mask=MASK)
        assert_same_fit(fit(data, 2, mask=da.from_array(MASK, 6)), model)
        assert_same_fit(fit(2 * data / 2, 2, mask=MASK), model)
        np.testing.assert_allclose(model.transform(data), model.transform(X), rtol=1e-8)

    def test_a_divergence_made_of_lambdas(self, client):
        own = Bregman(lambda x: x * math.log(x), lambda x: math.log(x) + 1, lambda x: 1 / x)
        assert_same_fit(fit(chunks_of(X), 2, divergence=own), fit(X, 2, divergence=own))

    def test_blocks_are_opened_once_stay_put_and_are_released(self, client):
        data, holders = da.random.default_rng(0).random((160, 100, 100), chunks=(20, 100, 100)), []

        def blocks():
            return {key: who for key, who in client.who_has().items() if key[0].startswith("nnfactor-open")}

        gc.collect()
        with get_task_stream() as stream:
            fit(data, 3, callback=lambda _: holders.append(blocks()))
        opened = [task["key"] for task in stream.data if task["key"][0].startswith("nnfactor-open")]
        assert len(opened) == 8
        assert [holders[0][key] for key in opened] == [holders[-1][key] for key in opened]
        assert all(task["nbytes"] >= data.nbytes / 8 for task in stream.data if task["key"] in opened)
        deadline = time.monotonic() + 30
        while blocks() and time.monotonic() < deadline:
            time.sleep(0.05)
        assert not blocks()

    def test_a_worker_killed_in_mid_fit_changes_nothing(self, client):
        data, killed = da.from_array(X, (4, 6, 9)), []
        unharmed = fit(data)

        def kill(sweep):
            if sweep.n_iter == 2:
                held = client.has_what()
                worker = max(held, key=lambda worker: len(held[worker]))
                killed.append(client.run(os.getpid)[worker])
                os.kill(killed[0], signal.SIGTERM if os.name == "nt" else signal.SIGKILL)

        found = fit(data, callback=kill)
        assert killed[0] not in client.run(os.getpid).values()
        assert_same_fit(found, fit(X))
        assert_same_fit(found, unharmed, rtol=0)
