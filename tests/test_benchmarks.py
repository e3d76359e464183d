"""The logic of a race: the neutral loss, the time to a loss, and who wins."""

import itertools
import math

import numpy as np
import pytest
import scipy.sparse
import scipy.special

from benchmarks.inputs import Task, noisy
from benchmarks.loss import neutral_loss
from benchmarks.peers import PEERS
from benchmarks.runners import run_ours, run_peer
from benchmarks.trajectory import Point, Recorder, Trajectory, judge, median_ratio


def trajectory(losses, seconds_a_sweep=1.0):
    return Trajectory(len(losses), lambda sweep: Point(sweep * seconds_a_sweep, losses[sweep - 1]))


@pytest.mark.parametrize(
    ("beta", "formula"),
    [
        (2, lambda x, y: (x - y) ** 2 / 2),
        (1, scipy.special.kl_div),
        (0.5, lambda x, y: 2 * (np.sqrt(x) - np.sqrt(y)) ** 2 / np.sqrt(y)),
        (0, lambda x, y: x / y - np.log(x / y) - 1),
    ],
)
def test_the_neutral_loss_is_the_divergence(beta, formula):
    rng = np.random.default_rng(0)
    data = rng.poisson(0.5, (40, 30, 50)) + 0.25 * (beta == 0)
    factors = [rng.random((size, 3)) for size in data.shape]
    expected = formula(data, np.einsum("ir,jr,kr->ijk", *factors)).sum()
    assert neutral_loss(data, factors, beta) == pytest.approx(expected, rel=1e-12)
    if beta >= 1:
        assert neutral_loss(scipy.sparse.coo_array(data), factors, beta) == pytest.approx(expected, rel=1e-12)


def test_a_diverged_peer_does_not_set_the_target():
    assert neutral_loss(np.ones((2, 2)), [np.full((2, 1), np.nan)] * 2, 2) == math.inf


def test_the_time_to_a_loss_is_that_of_the_first_sweep_to_reach_it():
    losses = [100 / sweep for sweep in range(1, 201)]
    for sweep, loss in enumerate(losses, start=1):
        run = trajectory(losses, 0.5)
        assert run.seconds_to(loss) == sweep / 2
        assert len(run.points) < 10
    assert trajectory(losses).seconds_to(0.4) == math.inf


def test_the_race_is_against_the_first_peer_to_come_near_the_lowest_loss():
    peers = {
        "lowest": trajectory([300, 200, 100], 10),
        "near": trajectory([300, 100.09, 100.05], 4),
        "quick but high": trajectory([101, 100.2], 0.1),
    }
    outcome = judge(peers, trajectory([150, 100.11, 100.09, 90], 0.5))
    assert outcome == (pytest.approx(100.1), "near", 8, 1.5)


def test_a_start_that_settles_higher_is_lost_and_counts():
    peers = {"peer": trajectory([200, 100], 10)}
    won, lost = judge(peers, trajectory([100])), judge(peers, trajectory([150, 100.2]))
    assert lost.lost
    assert not won.lost
    assert median_ratio([won, lost, won]) == 20
    assert median_ratio([won, lost, lost]) == 0


def test_recording_is_off_the_clock_and_copies():
    clock, factor = Recorder(itertools.count().__next__), np.zeros(2)
    for _ in range(3):
        factor += 1
        clock.record([factor])
    assert [(seconds, factors[0][0]) for seconds, factors in clock.sweeps] == [(1, 1), (2, 2), (3, 3)]


@pytest.mark.parametrize(
    "peer", [peer for peer in PEERS if peer.module in ("sklearn", "tensorly")], ids=lambda peer: peer.name
)
def test_a_recorded_sweep_is_where_a_shorter_run_ends(peer):
    pytest.importorskip(peer.module)
    task = Task(noisy((30, 20)), 3, 2)
    start = task.start(0)
    long, short = (run_peer(peer, task, start, sweeps, 1) for sweeps in (7, 3))
    assert (long.sweeps, short.sweeps) == (7, 3)
    assert long.at(7).loss < long.at(3).loss == pytest.approx(short.at(3).loss, rel=1e-12)
    assert all(np.array_equal(a, b) for a, b in zip(start, task.start(0), strict=True))


def test_our_side_stops_at_the_target_or_loses():
    task = Task(noisy((30, 20)), 3, 2)
    start = task.start(0)
    settled = run_ours(task, start, 0.0, 1)
    assert settled.first_within(0.0) is None
    target = 1.01 * settled.lowest
    ours = run_ours(task, start, target, 1)
    assert ours.at(ours.sweeps).loss <= target < ours.at(ours.sweeps - 1).loss
