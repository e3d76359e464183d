"""Runs one library on one task, and gives its trajectory."""

import functools
import math
import time
from typing import Any

import nnfactor
from benchmarks.cases import Case
from benchmarks.inputs import Task
from benchmarks.loss import neutral_loss
from benchmarks.peers import Factors, Peer, weighted
from benchmarks.report import SPIN_SECONDS, median_seconds
from benchmarks.trajectory import MARGIN, Point, Trajectory


def fit(task: Task, threads: int, **settings: Any) -> nnfactor.Factorization:
    divergence = nnfactor.divergence("beta", beta=task.beta)
    return nnfactor.factorize(task.data, task.rank, divergence=divergence, n_threads=threads, **settings)


def run_peer(peer: Peer, task: Task, start: Factors, sweeps: int, threads: int) -> Trajectory:
    recorded = peer.run(task, start, sweeps, threads).sweeps
    sweeps = len(recorded) if peer.every_sweep else sweeps

    def probe(sweep: int) -> Point:
        if peer.every_sweep:
            seconds, factors = recorded[sweep - 1]
        else:
            seconds, factors = (
                recorded if sweep == sweeps else peer.run(task, start, sweep, threads).sweeps
            )[0]
        return Point(seconds, neutral_loss(task.data, factors, task.beta))

    trajectory = Trajectory(sweeps, probe)
    if peer.every_sweep:
        trajectory.sketch()
        # The race's target is no higher than this one, and the copies of earlier sweeps can take gigabytes.
        first = trajectory.first_within((1 + MARGIN) * trajectory.lowest) or 1
        recorded[: first - 1] = [(math.nan, [])] * (first - 1)
    return trajectory


def run_ours(task: Task, start: Factors, target: float, threads: int) -> Trajectory:
    """A first call finds how many sweeps are needed. Every point is then a whole call that stops there."""

    def arrived(sweep: nnfactor.Sweep) -> bool:
        near = sweep.loss <= (1 + MARGIN / 10) * target
        return near and neutral_loss(task.data, weighted(*sweep.result()), task.beta) <= target

    def probe(sweeps: int) -> Point:
        call = functools.partial(fit, task, threads, init=start, max_iter=sweeps, tol=0, progress=False)
        loss = neutral_loss(task.data, weighted(*call()), task.beta)
        time.sleep(SPIN_SECONDS)
        return Point(median_seconds(call, *((0.05, 3) if loss <= target else (0, 1))), loss)

    return Trajectory(max(fit(task, threads, init=start, callback=arrived, progress=False).n_iter, 1), probe)


@functools.cache
def warm_up(peer: Peer, case: Case, threads: int) -> None:
    """Keep imports and TorchScript's compilation off the peer's clock."""
    small = case.task(quick=True)
    peer.run(small, small.start(0), 1 if peer.sweeps <= 30 else 3, threads)
