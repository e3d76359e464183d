"""Recognition on the 2018 paper's images: pipelines are chosen on some splits and run once on others."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.papers import baselines, faces, harness
from benchmarks.papers.faces import Faces
from nnfactor.estimators import NTF
from nnfactor_plugins import Fisher

DEVELOPMENT_SEED, FRESH_SEED = 1, 2
SWEEPS = 200
PUBLISHED = {"ORL": 90.97, "Yale": 86.47}
INPUTS = {"plain": np.asarray, "blurred root": faces.blurred_root, "edge maps": faces.edge_maps}
_FISHER = Fisher(strength=3)
FACTORIZATIONS = {
    "NMF": {},
    "DNMF KL": {"divergence": "kl", "penalty": _FISHER},
    "NTF": {},
    "DNTF": {"penalty": _FISHER},
    "DNTF KL": {"divergence": "kl", "penalty": _FISHER},
}
RANKS = (36, 64, 100)
# Fisherfaces are cheap, so they choose among more ranks.
PCA_RANKS = (25, 36, 49, 64, 81, 100, 144, 199)
NO_LDA = 0.0
SHRINKAGES = (NO_LDA, 0.01, 0.03, 0.1, 0.3)
FAMILIES = ("Pixels", "Factorization", "PCA + LDA", "Factorization + LDA")
_PIPELINE = ["data", "input", "method", "rank", "shrinkage"]


def family(method: str, shrinkage: float) -> str | None:
    """The column in which a pipeline competes. The first two learn nothing from the labels."""
    if shrinkage != NO_LDA:
        return FAMILIES[2 if method == "PCA" else 3]
    return {"pixels": FAMILIES[0], "NMF": FAMILIES[1], "NTF": FAMILIES[1]}.get(method)


def features(method: str, images: Faces, train: np.ndarray, rank: int, sweeps: int) -> np.ndarray:
    if method == "pixels":
        return images.images
    if method == "PCA":
        return baselines.eigenfaces(images.images, train, rank)
    samples = faces.flat(images.images) if "NMF" in method else images.images
    model = NTF(
        rank,
        features="orthogonal",
        init="random",
        max_iter=sweeps,
        tol=0,
        progress=False,
        **FACTORIZATIONS[method],
    )
    return model.fit(samples[train], images.labels[train]).transform(samples)


def trial(
    key: dict, images: Faces, train: np.ndarray, test: np.ndarray, shrinkages: Sequence[float], sweeps: int
) -> harness.Rows:
    labels, found = images.labels, features(key["method"], images, train, key["rank"], sweeps)
    # Yale holds nine pairs of identical images.
    seen = {images.images[sample].tobytes() for sample in train}
    new = np.array([images.images[sample].tobytes() not in seen for sample in test])
    rows = []
    for shrinkage in (s for s in shrinkages if family(key["method"], s)):
        if shrinkage == NO_LDA:
            predicted = baselines.nearest(found, labels, train, test)
        else:
            projected = baselines.lda(found, labels, train, shrinkage)
            predicted = baselines.nearest(projected, labels, train, test, "cosine")
        scores = {
            "accuracy": baselines.accuracy(predicted, labels[test]),
            "without_twins": baselines.accuracy(predicted[new], labels[test][new]),
        }
        rows.append({**key, "shrinkage": shrinkage, "family": family(key["method"], shrinkage), **scores})
    return rows


def winners(development: pd.DataFrame) -> pd.DataFrame:
    """For each data set, input and family, the pipeline with the best mean accuracy."""
    means = development.groupby([*_PIPELINE, "family"], as_index=False).accuracy.mean()
    return means.loc[means.groupby(["data", "input", "family"]).accuracy.idxmax()]


def measure(options: harness.Options) -> pd.DataFrame:
    originals = {name: faces.reduced(name, options.data) for name in PUBLISHED}
    sets = {
        (name, kind): Faces(prepare(each.images), each.labels)
        for name, each in originals.items()
        for kind, prepare in INPUTS.items()
    }
    n_splits, sweeps = (2, 3) if options.quick else (options.splits, SWEEPS)

    def stage(title: str, seed: int, pipelines: Sequence[tuple]) -> pd.DataFrame:
        splits = {name: faces.splits(name, each, n_splits, seed) for name, each in originals.items()}
        jobs = [
            partial(
                trial,
                {
                    "stage": title,
                    "split": number,
                    "data": data,
                    "input": kind,
                    "method": method,
                    "rank": rank,
                },
                sets[data, kind],
                *split,
                shrinkages,
                sweeps,
            )
            for data, kind, method, rank, shrinkages in pipelines
            for number, split in enumerate(splits[data])
        ]
        return harness.spread(jobs, options, title)

    ranks = {**dict.fromkeys(FACTORIZATIONS, RANKS), "PCA": PCA_RANKS}
    shrinkages = SHRINKAGES[:2] if options.quick else SHRINKAGES
    models = [(method, rank) for method in ranks for rank in ([9] if options.quick else ranks[method])]
    candidates = [(*key, *model, shrinkages) for key in sets for model in models]
    development = stage(
        "development", DEVELOPMENT_SEED, candidates + [(*key, "pixels", 0, [NO_LDA]) for key in sets]
    )
    chosen = [(*row[:-1], row[-1:]) for row in winners(development)[_PIPELINE].itertuples(index=False)]
    return pd.concat([development, stage("fresh", FRESH_SEED, chosen)])


def report(results: pd.DataFrame) -> tuple[str, dict[str, Figure]]:
    chosen = winners(results[results.stage == "development"]).set_index(["data", "input", "family"])
    fresh = results[results.stage == "fresh"].set_index(["data", "input", "family", "split"]).sort_index()
    lines, settings, verdicts = [], [], []
    figure, axes = harness.panels(1, 2, height=4)
    figure.set_figwidth(11)
    for ax, (data, published) in zip(axes[0], PUBLISHED.items(), strict=True):
        scores = fresh.accuracy[data]
        for kind in INPUTS:
            lines.append([data, kind, *(harness.with_error(scores[kind, each]) for each in FAMILIES)])
            settings.append([data, kind, *(_describe(chosen.loc[data, kind, each]) for each in FAMILIES[1:])])
        ours, rival = (chosen.accuracy[data].xs(each, level="family").idxmax() for each in FAMILIES[:1:-1])
        own, baseline = (ours, FAMILIES[3]), (rival, FAMILIES[2])
        verdicts.append(
            f"**{data}**: the development splits chose {ours}, {_describe(chosen.loc[data, *own])}. "
            f"On the fresh splits it scores {harness.with_error(scores[own])} "
            f"({fresh.without_twins[data, *own].mean():.1f} without the test images that have a twin in "
            f"training), against the paper's {published}. Its lead over the chosen PCA + LDA ({rival}) is "
            f"{harness.with_error(scores[own] - scores[baseline])}."
        )
        for offset, each in enumerate(FAMILIES):
            means = scores.xs(each, level="family").groupby("input").agg(["mean", "sem"]).loc[list(INPUTS)]
            ax.errorbar(np.arange(len(INPUTS)) + offset / 8, means["mean"], means["sem"], fmt="o", label=each)
        ax.axhline(published, color="grey", linestyle="--", label="the paper's best")
        ax.set_xticks(np.arange(len(INPUTS)) + 3 / 16, list(INPUTS))
        ax.set(title=f"{data}, fresh splits", ylabel="accuracy, %")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside right center")
    tables = (
        harness.table(["Data", "Input", *FAMILIES], lines),
        harness.table(["Data", "Input", *FAMILIES[1:]], settings),
    )
    return "\n\n".join([*verdicts, *tables]), {"": figure}


def _describe(pipeline: pd.Series) -> str:
    shrinkage = f", shrinkage {pipeline.shrinkage:g}" if pipeline.shrinkage != NO_LDA else ""
    return f"{pipeline.method}, rank {pipeline['rank']}{shrinkage} ({pipeline.accuracy:.1f} in development)"


def main(arguments: list[str] | None = None) -> None:
    parser = harness.parser(__doc__)
    parser.add_argument(
        "--splits", type=int, default=20, help="how many to choose on, and how many fresh ones"
    )
    harness.run("recognition", parser.parse_args(arguments), measure, report)


if __name__ == "__main__":
    main()
