"""Chooses the rank by how well fits predict cells that they did not see."""

import inspect
import math
import numbers
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnfactor import _arguments as arguments
from nnfactor.data.prepared import Data
from nnfactor.fit.factorize import ConvergenceWarning, factorize
from nnfactor.fit.held_out import Split, draw_splits, is_splittable, mean_and_error
from nnfactor.fit.progress import Progress
from nnfactor.fit.request import Request, check_request
from nnfactor.fit.several import Starts, peek_seed
from nnfactor.fit.stability import best_of, cophenetic_correlation
from nnfactor.fit.tuning import choose_shrinkage
from nnfactor.kernels.threads import limit_threads
from nnfactor.result.factorization import Factorization
from nnfactor.selection.consistency import core_consistency
from nnfactor.solve.problem import Problem

# Held-out losses closer than this share of a poor model's differ by rounding and the stopping rule alone.
_NEGLIGIBLE = 1e-7


@dataclass(frozen=True, eq=False, repr=False)
class RankScan:
    """What `select_rank` found."""

    rank: int
    """The smallest rank whose held-out loss is within one standard error of the lowest."""
    best: Factorization
    """The fit of that rank to all the cells."""
    table: dict[str, np.ndarray]
    """Columns with a row for each rank, ready for `pandas.DataFrame`. Losses are means per cell."""

    def __repr__(self) -> str:
        columns = [[name, *(f"{value:.5g}" for value in values)] for name, values in self.table.items()]
        columns = [[cell.rjust(max(map(len, column))) for cell in column] for column in columns]
        marks = ["", *(" <" * bool(rank == self.rank) for rank in self.table["rank"])]
        lines = [f"RankScan: rank {self.rank}, the least within one standard error of the best held-out loss"]
        lines += ["  ".join(cells) + mark for *cells, mark in zip(*columns, marks, strict=True)]
        if self.rank == self.table["rank"][-1] != self.table["rank"][0]:
            lines.append("that is the largest rank tried, so a larger one may do better")
        return "\n  ".join(lines)


def select_rank(
    data: Any,
    ranks: Iterable[int],
    *,
    held_out: float = 0.1,
    n_splits: int | None = None,
    n_init: int = 4,
    random_state: int | np.random.Generator | None = 0,
    n_threads: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> RankScan:
    """Fit each of `ranks` with some cells hidden, score it on those cells, and refit the chosen rank to all.

    Parameters
    ----------
    data : array of order 2 or more
        Anything that `factorize` takes. Sparse data stay sparse.
    ranks : iterable of int
        The ranks to try, such as `range(1, 9)`.
    held_out : float
        The share of the observed cells that is hidden, up to a half.
    n_splits : int, optional
        How often cells are drawn anew. By default once, or up to three times for small data.
    n_init : int
        The starts for each rank and split. Stability and the cophenetic correlation need two or more.
    random_state, n_threads, progress, **options
        As in `factorize`, but for `callback`, `checkpoint` and a supplied `init`.
    """
    ranks, n_init = _ranks(ranks), arguments.whole_number(n_init, "n_init")
    if not (isinstance(held_out, numbers.Real) and 0 < held_out <= 0.5):
        raise ValueError(f"held_out must be a share of the cells above 0 and up to 0.5, not {held_out!r}")
    n_splits = None if n_splits is None else arguments.whole_number(n_splits, "n_splits")
    requests = [check_request(data, rank, n_init=n_init, **_with_defaults(options)) for rank in ranks]
    if not is_splittable(requests[0].given):
        raise TypeError(
            "cells cannot be held out of a Dask array with sparse blocks; "
            "pass data.compute(), or that of a part of it, which stays sparse"
        )
    rng = arguments.generator(random_state)
    with limit_threads(arguments.threads(n_threads)):
        table, rank = _scan(requests, held_out, n_splits, n_init, peek_seed(rng), progress)
        if requests[0].settings["tol"] and (doubtful := _cut_short(table, rank)):
            warnings.warn(
                f"the scan's fits of ranks {doubtful} have not converged after "
                f"max_iter={requests[0].settings['max_iter']} sweeps, which may have decided the choice of "
                f"rank {rank}; raise max_iter or tol",
                ConvergenceWarning,
                stacklevel=2,
            )
        best = factorize(data, rank, n_init=n_init, random_state=rng, progress=progress, **options)
    return RankScan(rank, best, table)


def _scan(
    requests: list[Request], share: float, n_splits: int | None, n_init: int, seed: int, progress: bool | None
) -> tuple[dict[str, np.ndarray], int]:
    """The table and the rank that it points to. Every rank is scored on the same cells."""
    ranks, whole = np.array([request.settings["rank"] for request in requests]), requests[-1].prepare()
    observed, rng = whole.observed, np.random.default_rng([seed, 0, 1])
    problems = [request.problem(whole) for request in requests]
    splits = draw_splits(problems[-1], share, rng, n_splits)
    if (held := sum(split.size for split in splits)) < 2 or any(split.size == observed for split in splits):
        raise ValueError(
            f"held_out={share:g} hides {held} of the data's {observed} observed cells, which leaves too few "
            "to score or to fit; change held_out or n_splits"
        )
    with Progress(progress, len(ranks) * len(splits) * n_init * requests[0].settings["max_iter"]) as bar:
        rows = [_score(*posed, splits, n_init, seed, bar) for posed in zip(requests, problems, strict=True)]
    table = {"rank": ranks} | {name: np.array([row[name] for row in rows]) for name in rows[0]}
    return table, _choose(table, _NEGLIGIBLE * _per_cell(whole.typical_loss * whole.loss_unit, whole))


def _per_cell(loss: float, data: Data) -> float:
    return loss / data.total_weight


def _ranks(ranks: Any) -> list[int]:
    if not isinstance(ranks, Iterable):
        raise TypeError(f"ranks must list the ranks to try, such as range(1, 9), not {ranks!r}")
    found = sorted({arguments.whole_number(rank, "each of ranks") for rank in ranks})
    if not found:
        raise ValueError("ranks is empty; list the ranks to try, such as range(1, 9)")
    return found


def _with_defaults(options: dict[str, Any]) -> dict[str, Any]:
    """`options`, and `factorize`'s default for each other argument of a request."""
    own, shared = inspect.signature(factorize).parameters, inspect.signature(check_request).parameters
    defaults = {name: own[name].default for name in shared if name not in ("data", "rank", "n_init")}
    if unknown := [name for name in options if name not in defaults]:
        raise TypeError(f"select_rank takes no {unknown[0]!r}; it passes on {', '.join(defaults)}")
    if not isinstance(options.get("init", ""), str):
        raise TypeError('init must be a name such as "svd" in select_rank, as a supplied start has one rank')
    return defaults | options


def _score(
    request: Request, whole: Problem, splits: list[Split], n_init: int, seed: int, bar: Progress
) -> dict[str, float]:
    """One rank's row of the table, from the best start on each split."""
    strength = choose_shrinkage(whole, bar.show, splits)
    losses, rows = [], []
    for number, split in enumerate(splits):
        rng, training = np.random.default_rng([seed, number, 2]), split.training
        problem = replace(replace(request, given=split.given).problem(training), shrinkage=strength)
        fits = Starts(request, problem, n_init, rng).fits(bar.show)
        bar.bank(n_init * request.settings["max_iter"])
        fit = best_of(fits)
        losses += split.losses(fit)
        row = {
            "training_loss": _per_cell(fit.loss, training),
            "converged": fit.converged,
            "stability": math.nan if fit.stability is None else fit.stability.mean(),
            "cophenetic": math.nan,
        }
        if n_init > 1:
            row["cophenetic"] = cophenetic_correlation(fits, np.random.default_rng(seed))
        if len(fit.shape) > 2:
            row["core_consistency"] = core_consistency(fit, training)
        rows.append(row)
    loss, error = mean_and_error(losses)
    means = {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}
    return {"held_out_loss": loss, "held_out_error": error, **means}


def _cut_short(table: dict[str, np.ndarray], chosen: int) -> list[int]:
    """The ranks for which more sweeps could change the choice.

    A larger rank that fits its training cells better already, and predicts no better, is not short of sweeps.
    """
    ranks, losses = table["rank"], table["training_loss"]
    in_doubt = (ranks <= chosen) | (losses >= losses[ranks == chosen])
    return ranks[in_doubt & (table["converged"] < 1)].tolist() if len(ranks) > 1 else []


def _choose(table: dict[str, np.ndarray], negligible: float) -> int:
    losses = table["held_out_loss"]
    if not np.isfinite(losses).any():
        raise ValueError("no rank has a finite held-out loss: look for extreme values, or rescale the data")
    lowest = np.nanargmin(losses)
    return int(table["rank"][losses <= losses[lowest] + table["held_out_error"][lowest] + negligible][0])
