"""Loss against time for one library from one start, and who won."""

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

MARGIN = 1e-3
"""A library has arrived once its loss is within this share of the lowest that any peer reached."""


class Point(NamedTuple):
    seconds: float
    loss: float


class Recorder:
    """A clock that stands still while it copies the factors of each sweep."""

    def __init__(self, now: Callable[[], float] = time.perf_counter) -> None:
        self.sweeps: list[tuple[float, list[np.ndarray]]] = []
        self._now, self._seconds = now, 0.0
        self.restart()

    def restart(self) -> None:
        """Leave the time since the last record off the clock."""
        self._since = self._now()

    def record(self, factors: Sequence[np.ndarray]) -> None:
        self._seconds += self._now() - self._since
        self.sweeps.append((self._seconds, [factor.copy("K") for factor in factors]))
        self.restart()


@dataclass
class Trajectory:
    """The time and loss after each of `sweeps` sweeps. A loss costs as much as a sweep, so `probe` is asked
    only for the points that matter; without one, the known `points` are all there is.
    """

    sweeps: int
    probe: Callable[[int], Point] | None = None
    points: dict[int, Point] = field(default_factory=dict)

    def at(self, sweep: int) -> Point:
        if sweep not in self.points:
            assert self.probe
            self.points[sweep] = self.probe(sweep)
        return self.points[sweep]

    def sketch(self, count: int = 8) -> None:
        """Learn enough points for a plot."""
        for sweep in np.geomspace(1, self.sweeps, count):
            self.at(round(sweep))

    @property
    def lowest(self) -> float:
        self.at(self.sweeps)
        return min(point.loss for point in self.points.values())

    def first_within(self, target: float) -> int | None:
        """The first sweep that reaches `target`. Between known points, losses are taken to fall."""
        if self.lowest > target:
            return None
        high = min(sweep for sweep, point in self.points.items() if point.loss <= target)
        low = max((sweep for sweep in self.points if sweep < high), default=0)
        while high - low > 1 and self.probe:
            middle = (low + high) // 2
            low, high = (low, middle) if self.at(middle).loss <= target else (middle, high)
        return high

    def seconds_to(self, target: float) -> float:
        sweep = self.first_within(target)
        return math.inf if sweep is None else self.points[sweep].seconds


class Outcome(NamedTuple):
    """One start of a race. Our time is infinite if we settled above the target."""

    target: float
    peer: str
    peer_seconds: float
    our_seconds: float

    @property
    def lost(self) -> bool:
        return self.our_seconds == math.inf

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.our_seconds


def target_of(peers: Mapping[str, Trajectory]) -> float:
    return (1 + MARGIN) * min(peer.lowest for peer in peers.values())


def judge(peers: Mapping[str, Trajectory], ours: Trajectory) -> Outcome:
    target = target_of(peers)
    fastest = min(peers, key=lambda name: peers[name].seconds_to(target))
    return Outcome(target, fastest, peers[fastest].seconds_to(target), ours.seconds_to(target))


def median_ratio(outcomes: Sequence[Outcome]) -> float:
    """A lost start counts, with a ratio of zero."""
    return statistics.median(outcome.ratio for outcome in outcomes)
