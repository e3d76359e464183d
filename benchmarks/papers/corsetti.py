"""The methods of Corsetti and Fokoué 2018, under the protocol that matches its tables."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

import nnfactor
from benchmarks.papers import faces, harness
from benchmarks.papers.baselines import accuracy, eigenfaces, nearest
from nnfactor_plugins import Frobenius, Toeplitz, Zellner

SWEEPS = 1000


class Setting(NamedTuple):
    data: str
    method: str
    rank: int
    alpha: float = 0.0
    parameter: float = 0.0
    """g for ZNMF and rho for TNMF."""


def factorization(rows: np.ndarray, setting: Setting, sweeps: int, seed: int) -> nnfactor.Factorization:
    """W and H for the paper's pixels x images matrix, by its updates, from a uniform start."""
    penalty = {"ZNMF": partial(Zellner, setting.parameter), "TNMF": partial(Toeplitz, setting.parameter)}.get(
        setting.method, Frobenius
    )
    strengths = () if setting.method == "NMF" else (setting.alpha, 1 - setting.alpha)
    rng = np.random.default_rng(seed)
    return nnfactor.factorize(
        rows.T,
        setting.rank,
        sample_mode=-1,
        penalty={mode: penalty(strength=strength) for mode, strength in enumerate(strengths)},
        init=[rng.random((size, setting.rank)) for size in rows.T.shape],
        scale="raw",
        solver="mu",
        max_iter=sweeps,
        tol=0,
        progress=False,
    )


def trial(
    setting: Setting, images: faces.Faces, number: int, train: np.ndarray, test: np.ndarray, sweeps: int
) -> harness.Rows:
    features = faces.flat(images.images)
    if setting.method == "PCA":
        features = eigenfaces(features, train, setting.rank)
    elif setting.method != "pixels":
        features = factorization(features[train], setting, sweeps, number).transform(features.T, "pinv")
    score = accuracy(nearest(features, images.labels, train, test), images.labels[test])
    return [{**setting._asdict(), "split": number, "accuracy": score}]


def accuracies(
    settings: Iterable[Setting], n_splits: Mapping[str, int], options: harness.Options
) -> pd.DataFrame:
    """Each setting's accuracy on the same splits, from the same starts."""
    sets = {name: faces.reduced(name, options.data) for name in n_splits}
    splits = {
        name: faces.splits(name, sets[name], 2 if options.quick else n_splits[name], 0) for name in sets
    }
    jobs = [
        partial(trial, setting, sets[setting.data], number, train, test, 5 if options.quick else SWEEPS)
        for setting in settings
        for number, (train, test) in enumerate(splits[setting.data])
    ]
    # Split by split, so that a run that is stopped early still covers every setting.
    jobs.sort(key=lambda job: job.args[2] / n_splits[job.args[0].data])
    return harness.spread(jobs, options, "fits")
