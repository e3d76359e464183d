import dataclasses
import io

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import nnfactor
from nnfactor import plot
from nnfactor.io import Axis

matplotlib.use("Agg")
RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def fit():
    return nnfactor.factorize(RNG.random((50, 4, 6)), 3, tol=1e-3)


def named(fit, mode, labels, name="name"):
    axes = [Axis(name, np.asarray(labels)) if m == mode else Axis() for m in range(len(fit.shape))]
    return dataclasses.replace(fit, axes=tuple(axes))


def ticks(ax):
    return [text.get_text() for text in ax.get_xticklabels()]


def test_factors_draws_each_mode_on_the_axes_given(fit):
    _, given = plt.subplots(1, 3)
    assert list(plot.factors(fit, axes=given)) == list(given) and len(plt.get_fignums()) == 1
    for ax, factor in zip(given, fit.factors, strict=True):
        assert np.array_equal(np.transpose([line.get_ydata() for line in ax.lines]), factor)
    with pytest.raises(ValueError, match="3 matplotlib axes"):
        plot.factors(fit, axes=given[:2])


@pytest.mark.parametrize(
    "labels", [[400, 410, 430, 470], ["470", "430", "410", "400"], pd.date_range("2024", periods=4)]
)
def test_ordered_labels_are_positions(fit, labels):
    places = plot.factor(named(fit, 1, labels), "name").lines[0].get_xdata()
    assert np.array_equal(places, np.asarray(labels).astype(places.dtype))


@pytest.mark.parametrize("kind", ["lines", "heatmap"])
def test_labels_are_literal_text(fit, kind):
    labels = ["$x$", "_a", r"$\nonsense$", "50% & #1"]
    ax = plot.factor(named(fit, 1, labels, r"$\bad{$"), 1, kind=kind)
    ax.figure.savefig(io.BytesIO())  # Typesetting either would raise.
    assert ticks(ax) == labels and ax.get_xlabel() == r"$\bad{$"


def test_many_named_features_give_the_distinctive_ones_and_samples_stay_whole(fit):
    many = named(fit, 0, [f"n{i}" for i in range(50)])
    assert plot.factor(many, 0).images[0].get_array().shape == (3, 50)
    ax = plot.factor(dataclasses.replace(many, sample_mode=1), 0)
    assert set(ticks(ax)) == set(many.top(0, 13, distinctive=True).stack())
    rows = [int(name[1:]) for name in ticks(ax)]
    np.testing.assert_allclose(ax.images[0].get_array().T, (fit.factors[0] / fit.factors[0].max(0))[rows])


def test_a_long_heatmap_keeps_lone_peaks(fit):
    spikes = np.eye(50_000, 3, -7)
    long = dataclasses.replace(fit, factors=[spikes, *fit.factors[1:]])
    assert plot.factor(long, 0, kind="heatmap").images[0].get_array().sum(axis=1).tolist() == [1, 1, 1]


def test_gallery_tiles_are_the_basis_images(fit):
    mosaic = plot.gallery(fit, columns=2).images[0].get_array()
    third = np.outer(fit.factors[1][:, 2], fit.factors[2][:, 2])
    np.testing.assert_allclose(mosaic[5:, :6, 0], third / third.max(), rtol=1e-6)
    assert not mosaic[5:, 7:, 3].any()
    first = np.outer(fit.factors[1][:, 0], fit.factors[2][:, 0]).reshape(4, 2, 3)
    colour = plot.gallery(fit, (4, 2, 3)).images[0].get_array()
    np.testing.assert_allclose(colour[:4, :2, :3], first / first.max(), rtol=1e-6)
    with pytest.raises(ValueError, match="24 cells"):
        plot.gallery(fit, (5, 5))


def test_convergence(fit):
    assert np.array_equal(plot.convergence(fit).lines[0].get_ydata(), fit.history)


@pytest.mark.filterwarnings("ignore:components")
def test_a_fit_of_zeros_can_be_drawn():
    fit = nnfactor.factorize(np.zeros((1, 2, 2)), 1)
    for ax in (plot.convergence(fit), plot.gallery(fit), plot.factors(fit, kind="heatmap")[0]):
        ax.figure.savefig(file := io.BytesIO())
        assert file.getvalue().startswith(b"\x89PNG")


def test_rank_scan(fit):
    table = {"rank": [2, 3], "held_out_loss": [9, 1], "held_out_error": [1, 0.1], "training_loss": [8, 0.5]}
    table |= {"stability": [1, 0.9], "cophenetic": [1, 0.8], "core_consistency": [90, -400]}
    losses, agreement = plot.rank_scan(nnfactor.RankScan(3, fit, {k: np.array(v) for k, v in table.items()}))
    drawn = {line.get_label(): list(line.get_ydata()) for line in [*losses.lines, *agreement.lines]}
    assert list(losses.lines[0].get_ydata()) == [9, 1] and drawn["training"] == [8, 0.5]
    assert drawn["core consistency"] == [0.9, 0] and "chosen: 3" in drawn
