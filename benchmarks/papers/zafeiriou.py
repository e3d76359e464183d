"""The methods that Zafeiriou 2009 compares, as features of every image, and the paper's kind of plot."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.linalg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

import nnfactor
from benchmarks.papers import baselines, harness
from benchmarks.papers.faces import Faces, flat
from nnfactor_plugins import Fisher

SWEEPS = 300
RANKS = (9, 16, 25, 49, 100)


class Factorized(NamedTuple):
    tensor: bool
    divergence: str
    gamma: float = 0.0
    """The paper's gamma for data of mean one, times twice the pixels of an image."""
    between: float = 0.0


FACTORIZED = {
    "NMF": Factorized(False, "kl"),
    "DNMF": Factorized(False, "kl", 10),
    "NTF KL": Factorized(True, "kl"),
    "NTF Frobenius": Factorized(True, "frobenius"),
    "NTF IS": Factorized(True, "reverse-is"),
    "DNTF KL": Factorized(True, "kl", 10),
    "DNTF IS": Factorized(True, "reverse-is", 10),
    # The paper gives neither gamma nor delta, so these two show how much the choice matters.
    "DNTF KL, 30 x gamma": Factorized(True, "kl", 300),
    "DNTF KL, delta > 0": Factorized(True, "kl", 10, 0.005),
}
METHODS = (*FACTORIZED, "LNMF", "PCA", "multilinear LDA")
PAPERS_FEATURES = ("correlation", "orthogonal")
_STYLES = {"correlation": ":", "orthogonal": "-", "correlation + LDA": "-.", "orthogonal + LDA": "--"}
_COLOURS = {
    **dict(zip([*METHODS[:7], "LNMF", "PCA", "multilinear LDA"], (f"C{i}" for i in range(10)), strict=True)),
    **dict(zip([*METHODS[7:9], "class-specific DNMF"], ("black", "gold", "navy"), strict=True)),
}


def features(
    method: str, faces: Faces, train: np.ndarray, rank: int, sweeps: int, seed: int
) -> dict[str, np.ndarray]:
    """Each kind of feature that `method` has, learnt on `train`. Methods with one kind call it orthogonal."""
    images, labels = faces.images / faces.images[train].mean(), faces.labels
    if method == "PCA":
        return {"orthogonal": baselines.eigenfaces(images, train, rank)}
    if method == "multilinear LDA":
        return {"orthogonal": baselines.multilinear_lda(images, labels, train, math.isqrt(rank))}
    if method == "LNMF":
        rows = 255 * flat(faces.images)
        basis = baselines.lnmf(rows[train], rank, sweeps, seed)
        maps = {"correlation": basis, "orthogonal": scipy.linalg.orth(basis), "pinv": np.linalg.pinv(basis).T}
        return {kind: rows @ matrix for kind, matrix in maps.items()}
    tensor, divergence, gamma, between = FACTORIZED[method]
    samples = images if tensor else flat(images)
    fit = nnfactor.factorize(
        samples[train],
        rank,
        divergence=divergence,
        # Even at strength 0 this keeps the basis columns summing to one, as in equation (13).
        penalty=Fisher(between, strength=gamma / (2 * images[0].size)),
        labels=labels[train],
        scale="raw",
        init="random",
        max_iter=sweeps,
        tol=0,
        random_state=seed,
        progress=False,
    )
    return {kind: fit.transform(samples, kind) for kind in (*PAPERS_FEATURES, "pinv")}


def with_lda(kinds: dict[str, np.ndarray], labels: np.ndarray, train: np.ndarray) -> dict[str, np.ndarray]:
    plain = (kind for kind in PAPERS_FEATURES if kind in kinds)
    return kinds | {f"{kind} + LDA": baselines.lda(kinds[kind], labels, train) for kind in plain}


def predictions(
    kind: str, rows: np.ndarray, labels: np.ndarray, train: np.ndarray, test: np.ndarray
) -> np.ndarray:
    return baselines.nearest(rows, labels, train, test, "cosine" if kind.endswith("LDA") else "euclidean")


def pairs(methods: Sequence[str], *kinds: str) -> list[tuple[str, str]]:
    return [(method, kind) for method in methods for kind in kinds]


def at_best_rank(rows: pd.DataFrame, score: str, lowest: bool = False) -> pd.DataFrame:
    """Each method and kind of feature at the rank where its mean is best, as the paper's tables have it."""
    means = rows.groupby(["method", "features", "rank"])[score].mean().groupby(["method", "features"])
    best = means.idxmin() if lowest else means.idxmax()
    return rows.set_index(["method", "features", "rank"]).sort_index().loc[best.tolist()].reset_index()


def feature_table(best: pd.DataFrame, score: str) -> str:
    kinds = ["correlation", "pinv", "orthogonal", "correlation + LDA", "orthogonal + LDA"]
    cells = {
        key: f"{harness.with_error(rows.groupby('split')[score].mean())} ({rows['rank'].iloc[0]})"
        for key, rows in best.groupby(["method", "features"])
    }
    methods = [m for m in (*METHODS, "class-specific DNMF") if m in set(best.method)]
    return harness.table(["Method", *kinds], ([m, *(cells.get((m, k), "") for k in kinds)] for m in methods))


def against_rank(
    results: pd.DataFrame, by: str, score: str, label: str, figures: dict[str, list[tuple[str, str]]]
) -> Figure:
    """A row of the paper's figures for each value of `by`. Colours are methods, and dashes features."""
    groups = results.groupby(by)
    figure, axes = harness.panels(len(groups), len(figures), height=3.8, sharey="row")
    for row, (name, rows) in zip(axes, groups, strict=True):
        means = rows.groupby(["method", "features", "rank"])[score].mean()
        for ax, (title, curves) in zip(row, figures.items(), strict=True):
            for method, kind in curves:
                ax.plot(means[method, kind], linestyle=_STYLES[kind], color=_COLOURS[method], marker=".")
            ax.set(title=f"{name}: {title}", xlabel="rank", xscale="log")
            ax.set_xticks(ranks := sorted(set(rows["rank"])), ranks)
            ax.minorticks_off()
        row[0].set_ylabel(label)
    methods, kinds = map(dict.fromkeys, zip(*(c for curves in figures.values() for c in curves), strict=True))
    keys = [Line2D([], [], color=_COLOURS[method], linewidth=4, label=method) for method in methods]
    keys += [Line2D([], [], color="black", linestyle=_STYLES[kind], label=kind) for kind in kinds]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(figures) + 2)
    return figure
