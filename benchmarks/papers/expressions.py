"""Figures 6 to 8 and Table II of Zafeiriou 2009: expressions from difference images, on Yale."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.model_selection import KFold, StratifiedKFold

from benchmarks.papers import faces, harness, zafeiriou
from benchmarks.papers.baselines import accuracy
from benchmarks.papers.faces import Faces
from benchmarks.papers.zafeiriou import PAPERS_FEATURES, pairs
from nnfactor import evaluate

FOLDS = ("random folds", "unseen people")
_NTF, _DNTF = ("NTF KL", "NTF Frobenius", "NTF IS"), ("DNTF KL", "DNTF IS")
# The rows of Table II: the paper's accuracy on Cohn-Kanade, and the methods of which it takes the best.
TABLE = {
    "DNTF": (94.33, _DNTF),
    "NTF": (89.1, _NTF),
    "DNMF": (87, ["DNMF"]),
    "multilinear LDA": (85.7, ["multilinear LDA"]),
    "LNMF": (82.2, ["LNMF"]),
    "NMF": (75.6, ["NMF"]),
    "PCA": (58.9, ["PCA"]),
}
FIGURES = {
    "NTF (Fig. 6)": pairs(_NTF, *PAPERS_FEATURES),
    "DNTF (Fig. 7)": pairs([name for name in zafeiriou.METHODS if "DNTF" in name], *PAPERS_FEATURES),
    "all (Fig. 8)": pairs([methods[0] for _, methods in TABLE.values()], "orthogonal"),
}


def five_folds(kind: str, labels: np.ndarray, people: np.ndarray, seed: int) -> list[np.ndarray]:
    """The test sets: a fifth of each expression, as in the paper, or a fifth of the people."""
    if kind == FOLDS[0]:
        return [test for _, test in StratifiedKFold(5, shuffle=True, random_state=seed).split(labels, labels)]
    names = np.unique(people)
    chosen = KFold(5, shuffle=True, random_state=seed).split(names)
    return [np.flatnonzero(np.isin(people, names[test])) for _, test in chosen]


def trial(
    images: Faces, people: np.ndarray, folds: str, method: str, rank: int, sweeps: int, seed: int
) -> harness.Rows:
    labels, predicted = images.labels, {}
    for test in five_folds(folds, labels, people, seed):
        train = np.setdiff1d(np.arange(len(labels)), test)
        found = zafeiriou.features(method, images, train, rank, sweeps, seed)
        for kind, rows in zafeiriou.with_lda(found, labels, train).items():
            guesses = predicted.setdefault(kind, np.empty_like(labels))
            guesses[test] = zafeiriou.predictions(kind, rows, labels, train, test)
    key = {"folds": folds, "method": method, "rank": rank, "split": seed}
    return [
        {
            **key,
            "features": kind,
            "accuracy": accuracy(guesses, labels),
            "marks": "".join(np.where(guesses == labels, "y", "n")),
        }
        for kind, guesses in predicted.items()
    ]


def measure(options: harness.Options) -> pd.DataFrame:
    posed = faces.from_folder(options.faces) if options.faces else faces.yale_expressions(options.data)
    images, people = faces.differences(*posed)
    ranks, repeats, sweeps = (
        ([4], 2, 3) if options.quick else (options.ranks, options.repeats, zafeiriou.SWEEPS)
    )
    jobs = [
        partial(trial, images, people, folds, method, rank, sweeps, seed)
        for seed in range(repeats)
        for rank in reversed(ranks)
        for folds in FOLDS
        for method in zafeiriou.METHODS
    ]
    return harness.spread(jobs, options, "cross-validations")


def report(results: pd.DataFrame) -> tuple[str, dict[str, Figure]]:
    best = {folds: zafeiriou.at_best_rank(rows, "accuracy") for folds, rows in results.groupby("folds")}
    lines = {name: [name, published] for name, (published, _) in TABLE.items()}
    for rows in best.values():
        chosen = {name: _best_curve(rows, methods) for name, (_, methods) in TABLE.items()}
        for name, own in chosen.items():
            # Within one repeat every image is tested once, which McNemar's test needs.
            ours, theirs = (list(each[each.split == 0].marks.item()) for each in (chosen["DNTF"], own))
            pvalue = evaluate.mcnemar(["y"] * len(ours), ours, theirs).pvalue
            lines[name] += [harness.with_error(own.accuracy), "" if name == "DNTF" else f"{pvalue:.2f}"]
    header = ["Method", "Paper", *(name for folds in best for name in (folds.capitalize(), "p"))]
    sections = [harness.table(header, lines.values())]
    for folds, rows in best.items():
        sections += [f"**{folds}**: accuracy (best rank)", zafeiriou.feature_table(rows, "accuracy")]
    figure = zafeiriou.against_rank(results, "folds", "accuracy", "accuracy, %", FIGURES)
    return "\n\n".join(sections), {"": figure}


def _best_curve(rows: pd.DataFrame, methods: list[str]) -> pd.DataFrame:
    curves = rows[rows.method.isin(methods) & rows.features.isin(PAPERS_FEATURES)].groupby(
        ["method", "features"]
    )
    return curves.get_group(curves.accuracy.mean().idxmax())


def main(arguments: list[str] | None = None) -> None:
    parser = harness.parser(__doc__)
    parser.add_argument(
        "--faces",
        type=Path,
        help="another set, such as Cohn-Kanade: a subfolder for each expression and one named neutral, "
        "with aligned images named after the person",
    )
    parser.add_argument("--ranks", type=int, nargs="+", default=zafeiriou.RANKS)
    parser.add_argument("--repeats", type=int, default=4)
    harness.run("expressions", parser.parse_args(arguments), measure, report)


if __name__ == "__main__":
    main()
