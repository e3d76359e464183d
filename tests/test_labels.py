import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import nnfactor
from nnfactor import evaluate
from nnfactor.estimators import NTF
from nnfactor.result.labelled import top_rows

TABLE = pd.DataFrame(
    np.outer([1.0, 2, 3], [1, 4, 2, 3]), pd.Index([*"xyz"], name="sample"), pd.Index([*"abcd"], name="gene")
)


@pytest.fixture(scope="module")
def fit():
    return nnfactor.factorize(TABLE, 1)


def test_frame_by_number_or_name(fit):
    expected = pd.DataFrame({0: [0.1, 0.4, 0.2, 0.3]}, TABLE.columns).rename_axis(columns="component")
    for mode in (1, -1, "gene"):
        pd.testing.assert_frame_equal(fit.frame(mode), expected)
    frame = fit.frame(1)
    frame.iloc[0, 0] = 7
    assert fit.factors[1][0, 0] == pytest.approx(0.1)
    with pytest.raises(ValueError, match=r"'genes'.*\['sample', 'gene'\]"):
        fit.frame("genes")
    with pytest.raises(ValueError, match="modes are 0 to 1"):
        fit.frame(2)


def test_top(fit):
    assert fit.top("gene", 2)[0].tolist() == ["b", "d"]
    assert fit.top("gene", distinctive=True)[0].tolist() == ["b", "d", "c", "a"]
    assert nnfactor.factorize(TABLE.to_numpy(), 1).top(1, 2)[0].tolist() == [1, 3]
    with pytest.raises(ValueError, match="n must be at least 1"):
        fit.top(0, 0)


@given(
    arrays(float, st.tuples(st.integers(1, 9), st.integers(1, 3)), elements=st.integers(0, 3)),
    st.integers(1, 12),
)
def test_top_rows_are_those_of_a_stable_sort(factor, n):
    assert np.array_equal(top_rows(factor, n), np.argsort(-factor, axis=0, kind="stable")[:n])
    assert top_rows(factor, n, distinctive=True).shape == (min(n, len(factor)), factor.shape[1])


def test_distinctive_passes_over_what_all_components_share():
    factor = np.array([[0.6, 0.6], [0.3, 0.1], [0.1, 0.3]])
    assert top_rows(factor, 1, distinctive=True).tolist() == [[1, 2]]


@given(st.permutations([*"abcd"]), st.sampled_from(["fit", "correlation", "orthogonal", "pinv"]))
def test_transform_matches_columns_by_name(fit, order, method):
    np.testing.assert_allclose(fit.transform(TABLE[order], method), fit.transform(TABLE.to_numpy(), method))


def test_impute_and_split_match_by_name_and_keep_the_names(fit):
    new = pd.DataFrame({"d": [15], "a": [5], "b": [None], "c": [10]}, ["new"], dtype="Float64")
    pd.testing.assert_frame_equal(fit.impute(new), new.fillna(20).astype(float))
    table = TABLE * np.random.default_rng(0).random(TABLE.shape)
    two = nnfactor.factorize(table, 2)
    for part, turned in zip(two.split(table, [0, 1]), two.split(table.iloc[::-1, ::-1], [0, 1]), strict=True):
        pd.testing.assert_frame_equal(turned, part.iloc[::-1, ::-1])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (TABLE.rename(columns={"b": "B"}), r"lack \['b'\] and add \['B'\]"),
        (TABLE.drop(columns="c"), r"lack \['c'\]"),
        (TABLE.T, "transpose"),
    ],
)
def test_a_mismatch_is_named(fit, data, message):
    for method in (fit.transform, fit.impute):
        with pytest.raises(ValueError, match=message):
            method(data)


def test_repeated_labels_must_keep_their_order():
    table = TABLE.set_axis([*"aabc"], axis=1)
    fit = nnfactor.factorize(table, 1)
    np.testing.assert_allclose(fit.transform(table)[:, 0], [10, 20, 30])
    with pytest.raises(ValueError, match="'a' repeat"):
        fit.transform(table.iloc[:, ::-1])


def test_a_labelled_mask_must_be_in_the_order_of_the_data(fit):
    mask = TABLE > 1
    np.testing.assert_allclose(fit.transform(TABLE, mask=mask)[:, 0], [10, 20, 30])
    with pytest.raises(ValueError, match="mask has the data's labels in another order"):
        fit.transform(TABLE, mask=mask.iloc[:, ::-1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("divergence", ["frobenius", "kl"])
def test_impute_knows_the_training_data_among_samples_with_equal_totals(divergence, dtype):
    ranks = np.random.default_rng(0).permuted(np.tile([0, 1, 2, 3, np.nan], (30, 1)), axis=1).astype(dtype)
    ranks, holes = np.c_[ranks, np.zeros(30, dtype)], np.c_[np.isnan(ranks), np.zeros(30, bool)]
    fit = nnfactor.factorize(ranks, 1, divergence=divergence, penalty={0: "frobenius"}, scale="raw")
    np.testing.assert_allclose(fit.impute(ranks)[holes], fit.reconstruct()[holes], rtol=1e-6)
    new = fit.reconstruct(fit.transform(ranks[::-1]))
    np.testing.assert_allclose(fit.impute(ranks[::-1])[holes[::-1]], new[holes[::-1]], rtol=1e-6)


DAYS = pd.date_range("2024-01-01", periods=4)


@pytest.mark.parametrize(
    ("fitted", "new"),
    [
        ([1, 2, 3, 4], ["1", "2", "3", "4"]),
        ([1, 2, 3, 4], [1.0, 2.0, 3.0, 4.0]),
        (DAYS.as_unit("ns"), DAYS.as_unit("s")),
        (DAYS, DAYS.date),
        (DAYS, DAYS.astype(str)),
        (DAYS + pd.Timedelta(hours=9), (DAYS + pd.Timedelta(hours=9)).astype(str)),
        (pd.to_datetime([1, 2, 3, 4]), pd.to_datetime([1, 2, 3, 4])),
    ],
)
def test_equal_labels_of_other_types_match(fitted, new):
    fit = nnfactor.factorize(TABLE.set_axis(fitted, axis=1), 1)
    np.testing.assert_allclose(fit.transform(TABLE.set_axis(new, axis=1).iloc[:, ::-1])[:, 0], [10, 20, 30])


def test_a_data_array_is_matched_along_every_mode():
    values = np.einsum("i,j,k->ijk", [1.0, 2], [1, 2, 3], [5, 1])
    cube = xr.DataArray(values, {"nm": [400, 500, 600], "side": ["l", "r"]}, ("sample", "nm", "side"))
    fit = nnfactor.factorize(cube, 1)
    assert fit.top("nm", 1)[0].tolist() == [600]
    turned = cube.sel(nm=[500, 600, 400], side=["r", "l"])
    xr.testing.assert_allclose(fit.impute(turned.where(turned != 6)), turned)
    with pytest.raises(ValueError, match="transpose"):
        fit.transform(cube.transpose("side", "nm", "sample"))


@pytest.mark.parametrize("argument", ["fixed", "init", "labels"])
def test_arguments_labelled_in_another_order_are_refused(fit, argument):
    given = {"fixed": {1: fit.frame(1)}, "init": fit, "labels": pd.Series([0, 0, 1], TABLE.index)}
    assert nnfactor.factorize(TABLE, 1, **{argument: given[argument]}).loss < 1e-9
    with pytest.raises(ValueError, match=f"{argument}.* another order"):
        nnfactor.factorize(TABLE.iloc[::-1, ::-1], 1, **{argument: given[argument]})


@pytest.mark.parametrize(
    ("index", "refused"), [([*"xyz"], False), ([0, 1, 2], False), ([*"xyw"], False), ([*"yzw"], True)]
)
@pytest.mark.parametrize("argument", ["mask", "cell_weights", "labels", "fixed"])
def test_one_rule_of_order_holds_for_every_argument(argument, index, refused):
    given = {
        "mask": TABLE.set_axis(index) > 0,
        "cell_weights": TABLE.set_axis(index),
        "labels": xr.DataArray([0, 0, 1], {"sample": index}),
        "fixed": {0: pd.DataFrame([1.0, 2, 3], index)},
    }
    if refused:
        with pytest.raises(ValueError, match=f"{argument}.* 'y' at position 0 where the data have 'x'"):
            nnfactor.factorize(TABLE, 1, **{argument: given[argument]})
    else:
        assert nnfactor.factorize(TABLE, 1, **{argument: given[argument]}).loss < 1e-6


@pytest.mark.parametrize(
    "labels",
    [
        *(
            ["a", gap, "a"]
            for gap in (None, np.nan, np.float32("nan"), pd.NA, pd.NaT, np.datetime64("NaT", "D"))
        ),
        *(pd.Series([1, None, 1], dtype=kind) for kind in ("Int64", "boolean", "string", "category", float)),
        pd.to_datetime(["2024", None, "2024"]),
        np.array(["2024", "NaT", "2024"], "M8[ns]"),
        np.ma.array([1, 2, 1], mask=[False, True, False]),
        [("a", 1), ("a", np.nan), ("a", 1)],
    ],
)
def test_a_missing_label_is_no_class(labels):
    values = TABLE.to_numpy()
    for call in (
        lambda: nnfactor.factorize(values, 1, penalty="fisher", labels=labels),
        lambda: nnfactor.select_rank(values, [1], penalty="fisher", labels=labels),
        lambda: next(evaluate.PerClassSplit(1).split(values, labels)),
        lambda: evaluate.mcnemar(labels, [1, 1, 1], [1, 1, 1]),
    ):
        with pytest.raises(ValueError, match=r"is missing .* for 1 sample\(s\), first at position 1"):
            call()
    with pytest.raises(ValueError, match="none missing"):
        NTF(1, penalty="fisher").fit(values, labels)
    assert NTF(1, penalty="l1").fit(values, labels).n_iter_ > 0


@pytest.mark.parametrize("labels", [dict.fromkeys("xyz", 0), {0, 1, 2}, "abc", TABLE.iloc[:, :3]])
def test_keys_letters_and_column_names_are_not_taken_for_labels(labels):
    with pytest.raises((TypeError, ValueError), match="labels must be a sequence"):
        nnfactor.factorize(TABLE, 1, labels=labels)
