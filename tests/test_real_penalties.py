"""On faces, audio and counts, each penalty by its bare name does its job for little more loss."""

import functools

import numpy as np
import pytest
import scipy.sparse
from scipy import signal

from nnfactor import factorize
from reference import PENALTIES

MOST_EXTRA_LOSS = 0.12
LEAST_EFFECT = 0.03


@pytest.fixture(scope="module")
def problems(data_dir, music):
    faces = np.load(data_dir / "orl.npz")
    power = np.abs(signal.stft(music[: 2**19], nperseg=1024)[2].T) ** 2
    counts = scipy.sparse.load_npz(data_dir / "classic_counts.npz")
    return {
        "faces": (faces["images"][:200, ::2, ::2].copy(), 16, "frobenius", faces["labels"][:200]),
        "audio": (power, 16, "is", np.arange(len(power)) // 20),
        "counts": (counts, 8, "kl", np.load(data_dir / "classic_meta.npz")["labels"]),
    }


@pytest.fixture(scope="module")
def fitted(problems):
    @functools.cache
    def fit(kind, penalty):
        data, rank, divergence, labels = problems[kind]
        return factorize(data, rank, divergence=divergence, penalty=penalty, labels=labels, tol=1e-4)

    return fit


def measure(penalty, factor, mode, data, labels):
    """For each column, a number free of its scale that the penalty should lower."""
    v = factor / factor.mean(axis=0)
    squares = (v**2).sum(axis=0)
    if penalty == "fisher":
        within = sum(((v[labels == c] - v[labels == c].mean(axis=0)) ** 2).sum(axis=0) for c in set(labels))
        return within / ((v - 1) ** 2).sum(axis=0)
    if penalty == "smooth":
        return (np.diff(v, axis=0) ** 2).sum(axis=0) / squares
    if penalty == "l1":
        hoyer = (np.sqrt(len(v)) - len(v) / np.sqrt(squares)) / (np.sqrt(len(v)) - 1)
        return 1 - hoyer
    if penalty == "toeplitz":
        return 2 * (v * signal.lfilter([1], [1, -0.5], v, axis=0)).sum(axis=0) - squares
    if penalty == "zellner":
        dense = not scipy.sparse.issparse(data)
        unfolding = np.moveaxis(data, mode, 0).reshape(len(v), -1) if dense else data.T if mode else data
        return ((unfolding.T @ v) ** 2).sum(axis=0)
    return squares


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("kind", ["faces", "audio", "counts"])
def test_a_bare_name_does_its_job(kind, penalty, problems, fitted):
    (data, _, _, labels), fit, plain = problems[kind], fitted(kind, penalty), fitted(kind, None)
    modes = fit.penalties[0].modes
    found, before = (
        np.exp(np.mean([np.log(measure(penalty, f.factors[m], m, data, labels) + 1e-12) for m in modes]))
        for f in (fit, plain)
    )
    extra, total = fit.loss / plain.loss - 1, fit.weights.sum() / plain.weights.sum()
    figures = f"measure {before:.3g} -> {found:.3g}, loss {extra:+.1%}, total x{total:.2f}"
    print(figures)
    assert fit.converged and not fit.dead_components, figures
    assert found < (1 - LEAST_EFFECT) * before, figures
    assert extra < MOST_EXTRA_LOSS, figures
    # An unpenalised IS fit overshoots the data's total, by up to twice. A penalised one may be nearer to it.
    least = 2 / 3 * min(1, data.sum() / plain.weights.sum())
    assert least < total < 3 / 2 if kind == "audio" else 0.98 < total < 1.02, figures
