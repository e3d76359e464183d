"""Time 20 starts on the leukaemia data beside a scikit-learn loop: `python -m benchmarks.starts`."""

import argparse
import functools
import statistics
import time
import warnings
from collections.abc import Callable

import numpy as np
from sklearn.decomposition import NMF
from sklearn.exceptions import ConvergenceWarning

import nnfactor
from benchmarks.inputs import noisy, real_folder
from benchmarks.loss import neutral_loss

TARGET, STARTS, RANK = 10, 20, 3
# Losses this close count as the same.
MARGIN = 1e-3
BETAS = {"frobenius": 2, "kullback-leibler": 1}

Factors = list[np.ndarray]


def loop(data: np.ndarray, divergence: str, starts: int = STARTS) -> Factors:
    """The best of some random starts, at scikit-learn's defaults and with its faster solver."""
    solver, fits = "cd" if divergence == "frobenius" else "mu", []
    for seed in range(starts):
        model = NMF(RANK, init="random", solver=solver, beta_loss=divergence, random_state=seed)
        coefficients = model.fit_transform(data)
        fits.append((model.reconstruction_err_, [coefficients, model.components_.T]))
    return min(fits, key=lambda fit: fit[0])[1]


def ours(data: np.ndarray, divergence: str, starts: int = STARTS) -> Factors:
    weights, (coefficients, basis) = nnfactor.factorize(data, RANK, divergence=divergence, n_init=starts)
    return [coefficients * weights, basis]


def timed(call: Callable[[], Factors], repeats: int) -> tuple[float, Factors]:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        factors = call()
        times.append(time.perf_counter() - began)
    return statistics.median(times), factors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="the median of this many runs counts")
    repeats, folder = parser.parse_args().repeats, real_folder()
    data = np.load(folder / "all_aml.npz")["X"].T if folder else noisy((38, 5000))
    data = np.ascontiguousarray(data, np.float64)
    warnings.simplefilter("ignore", ConvergenceWarning)
    print(f"{'all_aml' if folder else 'Generated data'}, 38 x 5000, rank {RANK}, {STARTS} starts\n")
    print(f"| Divergence | scikit-learn, s | nnfactor, s | Our loss over theirs | Ratio (target {TARGET}) |")
    print("|---|--:|--:|--:|--:|")
    for divergence, beta in BETAS.items():
        times, losses = [], []
        for library in (loop, ours):
            library(data, divergence, starts=2)  # Imports and compilation stay off the clock.
            seconds, factors = timed(functools.partial(library, data, divergence), repeats)
            times.append(seconds)
            losses.append(neutral_loss(data, factors, beta))
        ratio, excess = times[0] / times[1], losses[1] / losses[0]
        verdict = "lost" if excess > 1 + MARGIN else f"{ratio:.1f}{'' if ratio >= TARGET else ' (miss)'}"
        print(f"| {divergence} | {times[0]:.2f} | {times[1]:.2f} | {excess:.5f} | {verdict} |", flush=True)


if __name__ == "__main__":
    main()
