"""Figures 3 to 5 of Corsetti and Fokoué 2018: accuracy over alpha, g and rho, on coarser grids."""

import pandas as pd
from matplotlib.figure import Figure

from benchmarks.papers import harness
from benchmarks.papers.corsetti import Setting, accuracies

_QUARTERS = (0, 0.25, 0.5, 0.75, 1)
# (data, method, rank): the values of alpha, and those of g or rho.
GRIDS = {
    **{(data, "CNMF", rank): (_QUARTERS, (0,)) for data in ("ORL", "Yale") for rank in (16, 36, 81)},
    ("ORL", "ZNMF", 16): (_QUARTERS, (30, 100, 1000, 10000)),
    ("ORL", "ZNMF", 36): ((0.2, 0.5, 0.8), (75, 90)),
    ("Yale", "ZNMF", 16): (_QUARTERS, (200, 1000, 4000, 10000)),
    ("Yale", "ZNMF", 100): ((0, 0.3), (3500, 4500)),
    ("ORL", "TNMF", 25): (_QUARTERS, (0, 0.3, 0.7, 1)),
    ("Yale", "TNMF", 16): (_QUARTERS, (0, 0.3, 0.7, 1)),
    ("Yale", "TNMF", 81): ((0.3, 0.7), (0.01, 0.2)),
}


def measure(options: harness.Options) -> pd.DataFrame:
    most = 2 if options.quick else None
    settings = [
        Setting(*key, alpha, parameter)
        for key, (alphas, parameters) in GRIDS.items()
        if key[2] <= 25 or not options.quick
        for alpha in alphas[:most]
        for parameter in parameters[:most]
    ]
    return accuracies(settings, {"ORL": options.orl_splits, "Yale": options.yale_splits}, options)


def report(results: pd.DataFrame) -> tuple[str, dict[str, Figure]]:
    means = results.groupby(["method", "data", "rank", "parameter", "alpha"]).accuracy.mean()
    figure, axes = harness.panels(3, 3, height=3)
    free, lines = iter(axes.flat), []
    for data, curves in means["CNMF"].groupby("data"):
        ax = next(free)
        for rank, curve in curves.groupby("rank"):
            ax.plot(curve.index.get_level_values("alpha"), curve, "-o", label=f"rank {rank}")
        ax.set(title=f"CNMF, {data}", xlabel="alpha", ylabel="accuracy, %")
        ax.legend()
    for (method, data, rank), scores in means.groupby(["method", "data", "rank"]):
        lines.append([method, data, rank, f"{scores.min():.1f}", f"{scores.max():.1f}"])
        if method == "CNMF":
            continue
        surface, ax = scores[method, data, rank].unstack(), next(free)
        # Every panel spans the same six points, so that a flat surface looks flat.
        ax.imshow(
            surface, "Blues", aspect="auto", origin="lower", vmin=scores.max() - 6, vmax=scores.max() + 6
        )
        for row, values in enumerate(surface.to_numpy()):
            for column, value in enumerate(values):
                ax.text(column, row, f"{value:.1f}", ha="center", va="center")
        ax.set_xticks(range(surface.shape[1]), [f"{alpha:g}" for alpha in surface.columns])
        ax.set_yticks(range(len(surface)), [f"{parameter:g}" for parameter in surface.index])
        ax.set(
            title=f"{method}, {data}, rank {rank}", xlabel="alpha", ylabel="g" if method == "ZNMF" else "rho"
        )
    for ax in free:
        ax.remove()
    return harness.table(["Method", "Data", "Rank", "Worst", "Best"], lines), {"": figure}


def main(arguments: list[str] | None = None) -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--orl-splits", type=int, default=5)
    parser.add_argument("--yale-splits", type=int, default=3)
    harness.run("grids", parser.parse_args(arguments), measure, report)


if __name__ == "__main__":
    main()
