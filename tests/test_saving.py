import dataclasses
import datetime
import decimal
import json
import math
import sys
import types
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnfactor
from nnfactor.io import Axis
from nnfactor.plugin import hookimpl, registry
from nnfactor.result.archive import read_archive, write_archive
from nnfactor_plugins import KL, Beta, Bregman, Toeplitz

FIXTURE = Path(__file__).parent / "fixtures" / "fit_v1.npz"
DATA = np.random.default_rng(0).random((6, 3)) + 0.1


@pytest.fixture(scope="module")
def fit():
    return nnfactor.factorize(DATA, 2, divergence="kl", penalty="l1", n_init=2)


def reloaded(fit, folder, **options):
    fit.save(folder / "fit")
    return nnfactor.load(folder / "fit", **options)


def edited(fit, path, edit):
    fit.save(path)
    header, arrays = read_archive(path, "fit", 1)
    edit(header, arrays)
    write_archive(path, "fit", 1, header, arrays)
    return path


def contents(fit):
    return vars(fit) | {"axes": [vars(axis) for axis in fit.axes]}


@pytest.mark.filterwarnings("ignore:mode 1 has")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_field_survives_and_transform_is_unchanged(tmp_path, dtype):
    data = np.random.default_rng(1).random((4, 6, 3)).astype(dtype)
    data[0, 0, 0], data[:, 2] = 0, np.nan
    penalty = {0: Toeplitz(rho=np.float64(0.3)), 2: "l1"}
    fit = nnfactor.factorize(data, 2, divergence=Beta(0), penalty=penalty, sample_mode=1, n_init=2, tol=1e-2)
    fit = dataclasses.replace(fit, dead_components=(1,))
    assert all(value is not None for value in vars(fit).values())
    loaded = reloaded(fit, tmp_path)
    np.testing.assert_equal(contents(loaded), contents(fit))
    assert repr(loaded) == repr(fit).replace("np.float64(0.3)", "0.3")
    assert loaded.factors[0].dtype == dtype
    assert np.array_equal(loaded.transform(data[:, :2]), fit.transform(data[:, :2]))
    assert [path.name for path in tmp_path.iterdir()] == ["fit"]


DAYS = pd.date_range("2024-03-30", periods=3, name="day")


@pytest.mark.parametrize(
    "labels",
    [
        pd.Index(["007", "=1+1", "日本\n\0"], name="word"),
        pd.Index([3, 1, 2]),
        pd.Index([0.1, np.nan, 2.0]),
        pd.Index([1, "one", None]),
        pd.Index([2**70, True, b"x"]),
        DAYS,
        DAYS.tz_localize("Europe/Paris"),
        DAYS.tz_localize("UTC"),
        DAYS.to_period("D"),
        pd.Index(DAYS.date),
        DAYS - DAYS[0],
        pd.interval_range(0, 3),
        pd.Index([datetime.time(9), datetime.timedelta(1, 2), decimal.Decimal("1.10")]),
        pd.MultiIndex.from_arrays([["a", "a", "b"], [1, 2, 1], DAYS], names=["site", None, "day"]),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_survive(tmp_path, labels):
    table = pd.DataFrame(DATA, columns=labels)
    fit = nnfactor.factorize(table, 2, tol=1e-2)
    loaded = reloaded(fit, tmp_path)
    pd.testing.assert_frame_equal(loaded.frame(1).reset_index(), fit.frame(1).set_axis(labels).reset_index())
    np.testing.assert_allclose(loaded.transform(table.iloc[:, ::-1]), fit.transform(DATA), atol=1e-6)


def test_a_label_of_any_other_type_is_kept_as_text(tmp_path):
    table = pd.DataFrame(DATA, columns=[Path("a"), pd.NA, pd.NaT])
    loaded = reloaded(nnfactor.factorize(table, 1), tmp_path)
    assert loaded.axes[1].labels.tolist() == ["a", "<NA>", "NaT"]
    assert loaded.transform(table).shape == (6, 1)


plain = st.one_of(st.text(), st.integers(), st.floats(allow_nan=False), st.dates(), st.datetimes())


@given(st.lists(st.one_of(plain, st.tuples(plain, plain)), min_size=3, max_size=3))
def test_any_mixture_of_labels_survives(fit, tmp_path, labels):
    named = dataclasses.replace(fit, axes=(Axis(), Axis("x", np.fromiter(labels, object))))
    loaded = reloaded(named, tmp_path).axes[1].labels.tolist()
    assert loaded == labels and list(map(type, loaded)) == list(map(type, labels))


def test_the_version_1_file_opens():
    fit = nnfactor.load(FIXTURE)
    assert fit.divergence == Beta(1) and fit.penalties == ((Toeplitz(rho=0.3, strength=0), (1,)),)
    assert fit.frame(0).index.tolist() == [("a", datetime.date(2024, 1, 1)), ("b", datetime.date(2024, 1, 2))]
    np.testing.assert_allclose(fit.reconstruct(), [[1, 2, 3], [2, 4, 6]], rtol=1e-6)
    new = pd.DataFrame({"z": [9.0], "x": [3.0], "y": [np.nan]})
    np.testing.assert_allclose(fit.transform(new), [[18]], rtol=1e-4)


@dataclasses.dataclass(frozen=True)
class Mine(KL):
    unused: float = 1.0
    parameters = ()


def test_a_fit_opens_without_its_plugin_and_is_whole_again_with_it(fit, tmp_path):
    plugin = types.ModuleType("mine")
    plugin.nnfactor_divergences = hookimpl(lambda: {"mine": Mine})
    registry.manager().register(plugin)
    try:
        dataclasses.replace(fit, divergence=Mine(2.0)).save(tmp_path / "first")
        registry.manager().unregister(plugin)
        loaded = nnfactor.load(tmp_path / "first")
        assert "Mine(unused=2.0)" in repr(loaded)
        assert np.array_equal(loaded.transform(DATA, "pinv"), fit.transform(DATA, "pinv"))
        assert np.array_equal(loaded.impute(DATA), DATA)
        with pytest.raises(ValueError, match="no installed plugin provides 'mine'"):
            loaded.transform(DATA)
        loaded.save(tmp_path / "second")
        registry.manager().register(plugin)
        assert nnfactor.load(tmp_path / "second").divergence == Mine(2.0)
    finally:
        registry.manager().unregister(plugin)


@pytest.mark.parametrize(
    ("divergence", "reason"),
    [(Bregman(math.exp, math.exp, math.exp), "made from functions"), (Mine(), "not a registered plugin")],
)
def test_a_divergence_that_no_file_can_hold_may_be_supplied(fit, tmp_path, divergence, reason):
    own = dataclasses.replace(fit, divergence=divergence)
    with pytest.raises(ValueError, match=f"{reason}.*divergence=..."):
        reloaded(own, tmp_path).transform(DATA)
    assert np.array_equal(reloaded(own, tmp_path, divergence=KL()).transform(DATA), fit.transform(DATA))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"name": "this", "class": "this.s"}, "no installed plugin"),
        ({"name": "is"}, "now names another class"),
        ({"parameters": {"gone": 1}}, "could not be rebuilt"),
    ],
)
def test_names_in_the_file_reach_only_the_registry(fit, tmp_path, change, reason):
    def edit(header, _):
        header["divergence"] |= change
        header["penalties"][0]["penalty"] |= change

    loaded = nnfactor.load(edited(fit, tmp_path / "fit", edit))
    assert repr(loaded) == repr(fit) and "this" not in sys.modules
    with pytest.raises(ValueError, match=reason):
        loaded.transform(DATA)


@pytest.mark.parametrize(
    "edit",
    [
        lambda header, arrays: header.pop("unit"),
        lambda header, arrays: header.update(sample_mode=2),
        lambda header, arrays: header.update(axes=7),
        lambda header, arrays: header.update(divergence=None),
        lambda header, arrays: header["axes"][1].update(labels=["a"]),
        lambda header, arrays: header["axes"][1].update(labels=[{"type": "eval", "value": ["1"]}] * 3),
        lambda header, arrays: arrays.pop("factor1"),
        lambda header, arrays: arrays.update(factor1=np.ones((3, 1))),
        lambda header, arrays: arrays.update(weights=np.array([1, np.nan])),
        lambda header, arrays: arrays.update(weights=np.array(1.0)),
    ],
)
def test_parts_that_disagree_are_refused(fit, tmp_path, edit):
    with pytest.raises(ValueError, match="damaged"):
        nnfactor.load(edited(fit, tmp_path / "fit", edit))


def test_a_damaged_file_is_refused_or_loads_unchanged(tmp_path):
    whole, original, path = FIXTURE.read_bytes(), nnfactor.load(FIXTURE), tmp_path / "fit"
    flips = np.random.default_rng(0).integers(1, 256, len(whole)).tolist()
    damaged = [whole[:at] + bytes([whole[at] ^ flip]) + whole[at + 1 :] for at, flip in enumerate(flips)]
    refused = 0
    for content in damaged + [whole[:end] for end in range(0, len(whole), 13)]:
        path.write_bytes(content)
        try:
            loaded = nnfactor.load(path)
        except ValueError as error:
            assert "damaged" in str(error)
            refused += 1
        else:
            assert repr(contents(loaded)) == repr(contents(original))
    assert refused > len(whole) / 2


def test_other_files_are_named_for_what_they_are(tmp_path):
    write_archive(path := tmp_path / "x.npz", "fit", 2, {}, {})
    with pytest.raises(ValueError, match=r"version 2.*upgrade"):
        nnfactor.load(path)
    write_archive(path, "checkpoint", 1, {}, {})
    with pytest.raises(ValueError, match="holds 'nnfactor checkpoint'"):
        nnfactor.load(path)
    np.savez(path, X=DATA)
    with pytest.raises(ValueError, match="no nnfactor fit"):
        nnfactor.load(path)
    with pytest.raises(FileNotFoundError):
        nnfactor.load(tmp_path / "absent")


def test_a_pickled_array_is_refused(tmp_path):
    np.savez(path := tmp_path / "x.npz", weights=np.array([None]))
    with zipfile.ZipFile(path, "a") as archive:
        top = {"kind": "nnfactor fit", "version": 1, "header": {}, "arrays": ["weights"]}
        archive.writestr("header.json", json.dumps(top))
    with pytest.raises(ValueError, match="Object arrays"):
        nnfactor.load(path)


def test_a_failed_save_leaves_the_old_file(fit, tmp_path):
    fit.save(path := tmp_path / "fit")
    path.chmod(0o600)
    before = path.read_bytes()
    with pytest.raises(ValueError, match="Object arrays"):
        dataclasses.replace(fit, stability=np.array([None, None])).save(path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]
    fit.save(path)
    assert path.read_bytes() == before and path.stat().st_mode & 0o777 == 0o600
    with pytest.raises(FileNotFoundError, match="no folder"):
        fit.save(tmp_path / "absent" / "fit")
    with pytest.raises(ValueError, match="not a file"):
        fit.save(tmp_path)
