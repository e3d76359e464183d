"""Figures 1 to 4 and Table I of Zafeiriou 2009: the XM2VTS verification protocol, on ORL and Yale."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.papers import faces, harness, zafeiriou
from benchmarks.papers.baselines import accuracy
from benchmarks.papers.faces import Faces
from benchmarks.papers.zafeiriou import PAPERS_FEATURES, pairs
from nnfactor import evaluate

CLASS_SPECIFIC = "class-specific DNMF"
_NTF, _DNTF = ("NTF KL", "NTF Frobenius", "NTF IS"), ("DNTF KL", "DNTF IS")
_WITH_LDA = ("correlation + LDA", "orthogonal + LDA")
FIGURES = {
    "NTF (Fig. 1)": pairs(_NTF, *PAPERS_FEATURES, *_WITH_LDA),
    "DNTF (Fig. 2)": pairs(_DNTF, *PAPERS_FEATURES),
    "factorizations (Fig. 3)": pairs(
        ("NMF", "LNMF", "DNMF", CLASS_SPECIFIC, "NTF KL", "DNTF KL"), "orthogonal"
    ),
    "PCA and LDA (Fig. 4)": [
        *pairs(("PCA", "multilinear LDA"), "orthogonal"),
        *pairs(("PCA", "NMF", "NTF KL"), "orthogonal + LDA"),
    ],
}
# The rows of Table I: the paper's equal error rate on XM2VTS, and the curves of which it takes the best.
TABLE = {
    "NTF + LDA": (0.8, pairs(_NTF, *_WITH_LDA)),
    "DNTF": (1.2, pairs(_DNTF, *PAPERS_FEATURES)),
    "NMF + LDA": (1.47, pairs(["NMF"], *_WITH_LDA)),
    "multilinear LDA": (1.61, [("multilinear LDA", "orthogonal")]),
    "Fisherfaces": (1.7, [("PCA", "orthogonal + LDA")]),
    "NTF": (3.5, pairs(_NTF, *PAPERS_FEATURES)),
    CLASS_SPECIFIC: (3.5, pairs([CLASS_SPECIFIC], *PAPERS_FEATURES)),
    "eigenfaces": (4.3, [("PCA", "orthogonal")]),
    "DNMF": (4.4, pairs(["DNMF"], *PAPERS_FEATURES)),
    "LNMF": (8, pairs(["LNMF"], *PAPERS_FEATURES)),
    "NMF": (8.5, pairs(["NMF"], *PAPERS_FEATURES)),
}


def protocol(labels: np.ndarray, seed: int) -> evaluate.VerificationSplit:
    """XM2VTS's configuration I in proportion: of its 295 people, 25 and 70 are impostors."""
    evaluation, test = (max(round(share / 295 * len(set(labels))), 1) for share in (25, 70))
    return evaluate.verification_split(
        labels,
        n_train=3,
        n_evaluation=3,
        evaluation_impostors=evaluation,
        test_impostors=test,
        random_state=seed,
    )


def trial(data: str, images: Faces, method: str, rank: int, sweeps: int, seed: int) -> harness.Rows:
    labels, split = images.labels, protocol(images.labels, seed)
    if method == CLASS_SPECIFIC:
        scores = _class_specific(images, split, rank, sweeps, seed)
    else:
        found = zafeiriou.features(method, images, split.train, rank, sweeps, seed)
        held_out = np.setdiff1d(np.flatnonzero(np.isin(labels, labels[split.train])), split.train)
        scores = {}
        for kind, rows in zafeiriou.with_lda(found, labels, split.train).items():
            result = evaluate.verify(rows, labels, split)
            predicted = zafeiriou.predictions(kind, rows, labels, split.train, held_out)
            scores[kind] = result.test_eer, result.half_total_error, accuracy(predicted, labels[held_out])
    key = {"data": data, "method": method, "rank": rank, "split": seed}
    return [
        {**key, "features": kind, "eer": 100 * eer, "half_total_error": 100 * error, "accuracy": recognised}
        for kind, (eer, error, recognised) in scores.items()
    ]


def _class_specific(
    images: Faces, split: evaluate.VerificationSplit, rank: int, sweeps: int, seed: int
) -> dict[str, tuple[float, float, float]]:
    """One DNMF for each client against everybody else, in whose features the claims to be them are scored."""
    labels, train = images.labels, split.train
    own = {
        client: zafeiriou.features("DNMF", Faces(images.images, labels == client), train, rank, sweeps, seed)
        for client in labels[train][np.sort(np.unique(labels[train], return_index=True)[1])]
    }
    scores = {}
    for kind in PAPERS_FEATURES:
        features = {client: kinds[kind] for client, kinds in own.items()}
        evaluation, test = (claims(features, labels, train, part) for part in split[1:])
        errors = test.error_rates(evaluate.equal_error_rate(*evaluation).threshold)
        scores[kind] = evaluate.equal_error_rate(*test).rate, sum(errors) / 2, np.nan
    return scores


def claims(
    features: dict[object, np.ndarray], labels: np.ndarray, train: np.ndarray, part: np.ndarray
) -> evaluate.Scores:
    """The scores of `part`, given each client's own features, with clients in their order of appearance."""
    genuine, impostor = [], []
    claimants = labels[part][np.isin(labels[part], labels[train])]
    for column, (client, rows) in enumerate(features.items()):
        scores = evaluate.verification_scores(rows[train], labels[train], rows[part], labels[part])
        genuine.append(scores.genuine[claimants == client])
        impostor.append(scores.impostor[column :: len(features)])
    return evaluate.Scores(np.concatenate(genuine), np.concatenate(impostor))


def measure(options: harness.Options) -> pd.DataFrame:
    if options.faces:
        sets = {options.faces.resolve().name: faces.from_folder(options.faces)[0]}
    else:
        sets = {name: faces.reduced(name, options.data) for name in faces.N_TRAIN}
    sets = {name: Faces(faces.equalised(each.images), each.labels) for name, each in sets.items()}
    ranks, n_splits, sweeps = (
        ([4], 2, 3) if options.quick else (options.ranks, options.splits, zafeiriou.SWEEPS)
    )
    jobs = [
        partial(trial, name, images, method, rank, sweeps, seed)
        for seed in range(n_splits)
        for method in (CLASS_SPECIFIC, *zafeiriou.METHODS)
        for name, images in sets.items()
        for rank in ranks
    ]
    return harness.spread(jobs, options, "fits")


def report(results: pd.DataFrame) -> tuple[str, dict[str, Figure]]:
    best = {data: zafeiriou.at_best_rank(rows, "eer", lowest=True) for data, rows in results.groupby("data")}
    lines = []
    for name, (published, curves) in TABLE.items():
        cells = []
        for rows in best.values():
            by_curve = rows.groupby(["method", "features"])
            chosen = by_curve.get_group(by_curve.eer.mean()[curves].idxmin())
            cells += [harness.with_error(chosen.eer), f"{chosen.half_total_error.mean():.1f}"]
        lines.append([name, published, *cells])
    header = ["Method", "Paper's EER", *(f"{data} {score}" for data in best for score in ("EER", "HTER"))]
    sections = [harness.table(header, lines)]
    for data, rows in best.items():
        sections += [f"**{data}**: EER (best rank)", zafeiriou.feature_table(rows, "eer")]
    one_basis = {title: [c for c in curves if c[0] != CLASS_SPECIFIC] for title, curves in FIGURES.items()}
    return "\n\n".join(sections), {
        "": zafeiriou.against_rank(results, "data", "eer", "equal error rate, %", FIGURES),
        "-accuracy": zafeiriou.against_rank(results, "data", "accuracy", "accuracy, %", one_basis),
    }


def main(arguments: list[str] | None = None) -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--faces", type=Path, help="another set, such as XM2VTS: a subfolder for each person")
    parser.add_argument("--ranks", type=int, nargs="+", default=zafeiriou.RANKS)
    parser.add_argument("--splits", type=int, default=8)
    harness.run("verification", parser.parse_args(arguments), measure, report)


if __name__ == "__main__":
    main()
