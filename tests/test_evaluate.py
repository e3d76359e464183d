import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cosine
from scipy.stats import norm
from sklearn.datasets import load_iris
from sklearn.metrics import roc_curve
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from statsmodels.stats.contingency_tables import mcnemar as reference_mcnemar

from nnfactor.evaluate import (
    PerClassSplit,
    Scores,
    equal_error_rate,
    mcnemar,
    verification_scores,
    verification_split,
    verify,
)

LABELS = np.random.default_rng(0).permutation(np.repeat(list("abcdefgh"), 6))
FEATURES = np.random.default_rng(1).normal(size=(48, 8)) + 2 * (LABELS[:, None] == np.unique(LABELS))
PROTOCOL = {"n_train": 2, "n_evaluation": 1, "evaluation_impostors": 1, "test_impostors": 3}


@given(st.lists(st.integers(4, 9), min_size=1, max_size=6), st.integers(1, 3), st.integers(0, 99))
def test_each_class_gives_n_train_samples(sizes, n_train, seed):
    y = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(sizes)), sizes))
    splits = list(PerClassSplit(n_train, 3, seed).split(y, y))
    assert len(splits) == 3
    for train, test in splits:
        assert np.bincount(y[train]).tolist() == [n_train] * len(sizes)
        assert sorted([*train, *test]) == list(range(len(y)))


def test_splits_differ_from_each_other_and_repeat_whatever_the_label_type():
    def trains(y, seed=0):
        return [tuple(train) for train, _ in PerClassSplit(3, random_state=seed).split(FEATURES, y)]

    assert len(set(trains(LABELS))) == 10
    assert trains(LABELS) != trains(LABELS, seed=1)
    assert trains(LABELS) == trains([(-ord(label), None) for label in LABELS])
    assert trains(LABELS) == trains(pd.Series(LABELS, index=range(48, 0, -1)))


@pytest.mark.parametrize("routing", [False, True])
def test_splitter_in_a_grid_search(routing):
    with sklearn.config_context(enable_metadata_routing=routing):
        search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 15]}, cv=PerClassSplit(5, 4))
        search.fit(*load_iris(return_X_y=True))
    assert (search.n_splits_, search.best_params_) == (4, {"n_neighbors": 1})


@given(st.integers(0, 999))
def test_impostors_appear_in_one_set_only(seed):
    split = verification_split(LABELS, **PROTOCOL, random_state=seed)
    assert sorted(np.concatenate(split)) == list(range(48))
    counts = sorted(tuple(np.sum(LABELS[part] == label) for part in split) for label in set(LABELS))
    assert counts == [(0, 0, 6)] * 3 + [(0, 6, 0)] + [(2, 1, 3)] * 4


@pytest.mark.parametrize("clients_too", [False, True])
def test_scores_match_a_loop_over_claims(clients_too):
    train, _, test = verification_split(LABELS, **PROTOCOL)
    centred, genuine, impostor = FEATURES - FEATURES[train].mean(axis=0), [], []
    for client in set(LABELS[train]):
        for probe in test:
            score = 1 - cosine(centred[probe], centred[train][LABELS[train] == client].mean(axis=0))
            if LABELS[probe] == client:
                genuine.append(score)
            elif clients_too or LABELS[probe] not in LABELS[train]:
                impostor.append(score)
    scores = verification_scores(
        FEATURES[train], LABELS[train], FEATURES[test], LABELS[test], clients_as_impostors=clients_too
    )
    assert_allclose(np.sort(scores.genuine), sorted(genuine))
    assert_allclose(np.sort(scores.impostor), sorted(impostor))


@pytest.mark.parametrize(
    ("genuine", "impostor", "rate", "threshold"),
    [
        ([3, 4], [0, 1], 0, 2),
        ([0, 1], [3, 4], 1, 2),
        ([1, 3, 4, 5], [-1, 0, 0, 2], 0.25, 1.5),
        ([1], [1], 0.5, 1),
    ],
)
def test_equal_error_examples(genuine, impostor, rate, threshold):
    assert equal_error_rate(genuine, impostor) == (rate, threshold)


SCORES = st.lists(st.integers(-6, 6), min_size=1, max_size=25).map(np.array)


@given(SCORES, SCORES)
def test_equal_error_lies_on_the_roc_curve(genuine, impostor):
    accepted, hit, _ = roc_curve(
        [1] * len(genuine) + [0] * len(impostor), [*genuine, *impostor], drop_intermediate=False
    )
    rate, threshold = equal_error_rate(genuine, impostor)
    assert rate == pytest.approx(np.interp(1, accepted + hit, accepted), abs=1e-12)
    accept, reject = Scores(genuine, impostor).error_rates(threshold)
    assert abs(accept - reject) == pytest.approx(np.abs(accepted + hit - 1).min(), abs=1e-12)


def test_equal_error_of_two_gaussians():
    quantiles = norm.ppf(np.linspace(0, 1, 5001)[1:-1])
    assert_allclose(equal_error_rate(quantiles + 2, quantiles), (norm.cdf(-1), 1), atol=1e-3)


def test_the_test_set_plays_no_part_in_the_threshold():
    split = verification_split(LABELS, **PROTOCOL)
    result = verify(FEATURES, LABELS, split)
    evaluation, test = (
        verification_scores(FEATURES[split.train], LABELS[split.train], FEATURES[part], LABELS[part])
        for part in split[1:]
    )
    assert (result.evaluation_eer, result.threshold) == equal_error_rate(*evaluation)
    assert result.false_accept == np.mean(test.impostor >= result.threshold)
    assert result.false_reject == np.mean(test.genuine < result.threshold)
    changed = FEATURES.copy()
    changed[split.test] *= -1
    other = verify(changed, LABELS, split)
    assert_array_equal(other[:2], result[:2])
    assert other.half_total_error > result.half_total_error


@given(st.tuples(st.integers(1, 5), st.integers(0, 60), st.integers(0, 60), st.integers(0, 5)), st.booleans())
def test_mcnemar_matches_statsmodels(counts, exact):
    first, second = np.repeat(list("yyab"), counts), np.repeat(list("yayc"), counts)
    result = mcnemar(["y"] * sum(counts), first, second, exact=exact)
    assert result[1:] == counts[1:3]
    # statsmodels lets the continuity correction overshoot a tie.
    tie = counts[1] == counts[2]
    expected = 1 if tie else reference_mcnemar(np.reshape(counts, (2, 2)), exact=exact).pvalue
    assert result.pvalue == pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: PerClassSplit(0.5), "n_train must be a whole number"),
        (lambda: next(PerClassSplit(6).split(FEATURES, LABELS)), "with 6 sample"),
        (lambda: next(PerClassSplit(2).split(FEATURES)), "y must be"),
        (lambda: next(PerClassSplit(2).split(FEATURES, LABELS[1:])), "47 entries for 48"),
        (lambda: verification_split(LABELS, **PROTOCOL | {"test_impostors": 6}), "two of the 8 classes"),
        (lambda: verification_split(LABELS, **PROTOCOL | {"n_train": 5}), "nothing to test on"),
        (lambda: verification_scores(FEATURES, LABELS, FEATURES, LABELS), "no impostors"),
        (lambda: verification_scores(FEATURES, LABELS, FEATURES, range(48)), "no claim is genuine"),
        (lambda: verification_scores(FEATURES, LABELS, FEATURES[:, :2], LABELS), "2 columns"),
        (lambda: equal_error_rate([], [1]), "genuine must be a nonempty"),
        (lambda: equal_error_rate([1], [np.nan]), "impostor must be finite"),
        (lambda: mcnemar([1, 2], [1, 2], [1]), "second has 1 entries"),
        (lambda: mcnemar([1, np.nan], [1, 2], [1, 2]), "labels is missing"),
    ],
)
def test_bad_input_names_the_cause(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
