"""Tables 1 to 3 and Figure 6 of Corsetti and Fokoué 2018: recognition at the published parameters."""

import pandas as pd
from matplotlib.figure import Figure

from benchmarks.papers import harness
from benchmarks.papers.corsetti import Setting, accuracies

RANKS = (16, 25, 36, 49, 64, 81, 100)
PENALISED = ("ZNMF", "TNMF", "CNMF")
# At each rank: alpha, then g or rho, then the published accuracy.
_COLUMNS = {
    ("ORL", "ZNMF"): (
        (0.26, 0.40, 0.44, 0.30, 0.59, 0.31, 0.60),
        (75, 82, 83, 75, 81, 75, 80.5),
        (89.44, 90.83, 90.97, 90.75, 90.28, 89.24, 88.49),
    ),
    ("ORL", "TNMF"): (
        (0.48, 0.68, 0, 0, 0.40, 0.80, 0.36),
        (0, 0.06, 1, 1, 0, 0, 0),
        (88.53, 89.86, 89.79, 89.38, 88.71, 87.32, 86.43),
    ),
    ("ORL", "CNMF"): (
        (0.44, 0.32, 0.24, 0.44, 0.73, 0.44, 0.20),
        (0,) * 7,
        (88.44, 89.92, 90.21, 89.83, 88.81, 87.70, 86.23),
    ),
    ("Yale", "ZNMF"): (
        (0.30, 0, 0, 0.30, 0, 0, 0),
        (3500, 3500, 4300, 4500, 3500, 4500, 3500),
        (74.62, 76.94, 78.01, 79.31, 80.22, 81.49, 82.18),
    ),
    ("Yale", "TNMF"): (
        (0.70, 0.56, 0.70, 0.30, 0.42, 0.64, 0.70),
        (0.15, 0, 0, 0, 0, 0, 0),
        (76.09, 79.63, 82.56, 84.79, 85.72, 86.47, 86.39),
    ),
    ("Yale", "CNMF"): (
        (0.69, 1, 0.83, 1, 1, 1, 1),
        (0,) * 7,
        (76.16, 79.35, 82.62, 84.91, 86.02, 86.17, 86.36),
    ),
}
PUBLISHED = {
    Setting(*key, rank, alpha, parameter): score
    for key, columns in _COLUMNS.items()
    for rank, alpha, parameter, score in zip(RANKS, *columns, strict=True)
}
_SCORES = {setting[:3]: score for setting, score in PUBLISHED.items()}


def measure(options: harness.Options) -> pd.DataFrame:
    n_splits = {"ORL": options.orl_splits, "Yale": options.yale_splits}
    plain = [Setting(data, method, rank) for data in n_splits for method in ("NMF", "PCA") for rank in RANKS]
    settings = [*PUBLISHED, *plain, *(Setting(data, "pixels", 0) for data in n_splits)]
    return accuracies([s for s in settings if s.rank <= 16 or not options.quick], n_splits, options)


def report(results: pd.DataFrame) -> tuple[str, dict[str, Figure]]:
    figure, axes = harness.panels(1, 2, height=4)
    figure.set_figwidth(11)
    sections = []
    for ax, (data, rows) in zip(axes[0], results.groupby("data"), strict=True):
        fits, pixels = rows[rows.method != "pixels"], rows[rows.method == "pixels"].accuracy
        scores = fits.groupby(["method", "rank"]).accuracy
        ours, ranks = scores.agg(harness.with_error), sorted(set(fits["rank"]))
        header = ["Rank", *(name for m in PENALISED for name in (m, "paper")), "NMF", "PCA"]
        lines = [
            [
                rank,
                *(cell for m in PENALISED for cell in (ours[m, rank], f"{_SCORES[data, m, rank]:.2f}")),
                ours["NMF", rank],
                ours["PCA", rank],
            ]
            for rank in ranks
        ]
        gaps = {m: scores.mean()[m] - [_SCORES[data, m, rank] for rank in ranks] for m in PENALISED}
        sections += [
            f"**{data}**, {rows.split.nunique()} splits. Raw pixels: {harness.with_error(pixels)}.",
            harness.table(header, lines),
            "Ours less the paper's: "
            + ", ".join(f"{m} {gap.min():+.1f} to {gap.max():+.1f}" for m, gap in gaps.items())
            + ".",
        ]
        for number, method in enumerate((*PENALISED, "NMF", "PCA")):
            ax.errorbar(ranks, scores.mean()[method], scores.sem()[method], color=f"C{number}", label=method)
            if method in PENALISED:
                ax.plot(
                    ranks, [_SCORES[data, method, rank] for rank in ranks], ":o", color=f"C{number}", ms=3
                )
        ax.axhline(pixels.mean(), color="grey", linestyle="--", label="raw pixels")
        ax.set(title=f"{data}: ours (solid), published (dotted)", xlabel="rank", ylabel="accuracy, %")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside right center")
    return "\n\n".join(sections), {"": figure}


def main(arguments: list[str] | None = None) -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--orl-splits", type=int, default=50)
    parser.add_argument("--yale-splits", type=int, default=20)
    harness.run("tables", parser.parse_args(arguments), measure, report)


if __name__ == "__main__":
    main()
