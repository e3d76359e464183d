"""Time to the peers' loss, from the same data, dtype, start and number of threads."""

import json
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import inputs
from benchmarks.cases import CASES, Case
from benchmarks.inputs import Task
from benchmarks.peers import Peer, peers_for
from benchmarks.report import Options, Table, duration, in_new_process, median_seconds, verdict
from benchmarks.runners import fit, run_ours, run_peer, warm_up
from benchmarks.trajectory import MARGIN, Outcome, Point, Trajectory, judge, median_ratio, target_of

_METHOD = (
    "Every peer takes its default number of sweeps with early stopping off (scikit-learn and torchnmf 200, "
    "TensorLy 100, pyplanc 30, pyttb 10 outer of 10 inner), and L is the lowest loss that any reached. Each "
    "library is timed to its first loss within 0.1% of L: nnfactor as one whole `factorize` call, compiled "
    "code cached. One NumPy function finds every loss, off the clock. A start on which nnfactor's default "
    "stopping rule ends above that loss is lost, and counts as 0. Ratios and times are medians over the "
    "starts. Compile time is what the first call adds in a new process with an empty cache."
)
_SHORTLIST = (
    "**Shortlist**: a peer sat out if another with as many sweeps gave the same losses in a heat of three "
    "sweeps and was at least 1.3 times as fast, or if it ended over 1% above L on the first start."
)


def compile_seconds(name: str, threads: int) -> float:
    task = next(case for case in CASES if case.name == name).task(quick=False)
    first, second = (median_seconds(lambda: fit(task, threads, max_iter=4, tol=0), 0, 1) for _ in range(2))
    return first - second


def _without_slow_twins(task: Task, peers: list[Peer], threads: int) -> list[Peer]:
    heats = {
        p: run_peer(p, task, task.start(0), 3, threads) for p in peers if p.every_sweep and p.sweeps > 10
    }

    def outruns(fast: Peer, slow: Peer) -> bool:
        a, b = ([heats[peer].at(sweep) for sweep in (1, 2, 3)] for peer in (fast, slow))
        same = np.allclose([point.loss for point in a], [point.loss for point in b], rtol=1e-5, atol=0)
        quicker = 1.3 * (a[2].seconds - a[1].seconds) < b[2].seconds - b[1].seconds
        return same and quicker and fast.sweeps >= slow.sweeps

    return [peer for peer in peers if not (peer in heats and any(outruns(other, peer) for other in heats))]


class Race:
    """One case. The peers' side of each start is kept on disk as soon as it has been run."""

    def __init__(self, case: Case, options: Options) -> None:
        self.case, self.options, self.task = case, options, case.task(options.quick)
        self.reused = False
        source = "real" if inputs.real_folder() else "generated"
        self._path = options.folder / "peers" / f"{case.name}-{source}-{options.threads}-threads.json"
        self._kept: dict[str, Any] = {}
        if options.reuse_peers and self._path.exists():
            self._kept = json.loads(self._path.read_text())

    @property
    def shortlisted(self) -> bool:
        return self._kept.get("shortlist", False)

    def peers(self, seed: int) -> dict[str, Trajectory]:
        if f"start {seed}" in self._kept:
            self.reused = True
        else:
            self._kept["shortlist"] = self.shortlisted or self.options.shortlist
            self._keep(f"start {seed}", self._run_peers(seed))
        return self._stored(seed)

    def compile_time(self) -> str:
        if self.options.quick:
            return "not measured"
        if "compile" not in self._kept:
            with tempfile.TemporaryDirectory() as cache:
                arguments = self.case.name, self.options.threads
                self._keep("compile", in_new_process(compile_seconds, *arguments, NUMBA_CACHE_DIR=cache))
        return duration(self._kept["compile"])

    def _run_peers(self, seed: int) -> dict[str, dict[int, Point]]:
        task, threads, start, found = self.task, self.options.threads, self.task.start(seed), {}
        for peer in self._entrants(seed):
            began, sweeps = (
                time.perf_counter(),
                max(peer.sweeps // 10, 2) if self.options.quick else peer.sweeps,
            )
            warm_up(peer, self.case, threads)
            found[peer.name] = run_peer(peer, task, start, sweeps, threads)
            took = duration(time.perf_counter() - began)
            print(f"  {self.case.name}, start {seed}: {peer.name} took {took}", flush=True)
        for trajectory in found.values():
            trajectory.first_within(target_of(found))
        return {name: trajectory.points for name, trajectory in found.items()}

    def _entrants(self, seed: int) -> list[Peer]:
        peers = peers_for(self.task)
        if not self.options.shortlist:
            return peers
        if seed == 0:
            for peer in peers:
                warm_up(peer, self.case, self.options.threads)
            return _without_slow_twins(self.task, peers, self.options.threads)
        first = self._stored(0)
        limit = 1.01 * min(trajectory.lowest for trajectory in first.values())
        return [peer for peer in peers if peer.name in first and first[peer.name].lowest <= limit]

    def _stored(self, seed: int) -> dict[str, Trajectory]:
        found = {}
        for name, stored in self._kept[f"start {seed}"].items():
            points = {int(sweep): Point(*point) for sweep, point in stored.items()}
            found[name] = Trajectory(max(points), None, points)
        return found

    def _keep(self, key: str, value: Any) -> None:
        self._kept[key] = value
        self._path.parent.mkdir(exist_ok=True)
        self._path.write_text(json.dumps(self._kept))


def _plot(path: Path, title: str, runs: dict[str, Trajectory], target: float) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for name, run in runs.items():
        seconds, losses = np.array([run.points[sweep] for sweep in sorted(run.points)]).T
        style: dict[str, Any] = {"color": "black", "linewidth": 2.5} if name == "nnfactor" else {}
        axes.plot(seconds, losses * (1 + MARGIN) / target - 1, ".-", label=name, **style)
    axes.axhline(MARGIN, color="gray", linestyle=":", label="within 0.1% of L")
    axes.set_yscale("symlog", linthresh=MARGIN, linscale=0.3)
    axes.set(xscale="log", xlabel="seconds", ylabel="loss / L - 1, for L the peers' lowest", title=title)
    axes.set_ylim(bottom=min(runs["nnfactor"].lowest * (1 + MARGIN) / target - 1, 0) - MARGIN)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=120)


def races(options: Options) -> Iterator[Table]:
    header = [
        "Case",
        "Rank",
        "Fastest peer",
        "Its time",
        "nnfactor",
        "Ratio",
        "Each start",
        "Target",
        "",
        "Compile",
    ]
    summary = Table("Time to the peers' loss", header, [_METHOD, f"Starts: {options.starts}."])
    header = ["Case", "Start", "Library", "Last loss", "Sweeps", "A sweep", "Sweeps to L", "Time to L"]
    details, reused = Table("Every run", header), []
    for case in (case for case in CASES if options.wants(case.name)):
        race, outcomes = Race(case, options), []
        if not peers_for(race.task):
            summary.add(case.name, case.rank, "none installed", *[""] * 7)
            continue
        for seed in range(options.starts):
            peers = race.peers(seed)
            ours = run_ours(race.task, race.task.start(seed), target_of(peers), options.threads)
            outcomes.append(outcome := judge(peers, ours))
            runs = {"nnfactor": ours, **peers}
            details.rows += [[case.name, str(seed), name, *_describe(runs[name], outcome)] for name in runs]
            if seed == 0:
                ours.sketch(6)
                _plot(options.folder / f"{case.name}.png", case.name, runs, outcome.target)
                details.notes.append(f"![{case.name}, first start]({case.name}.png)")
        summary.add(case.name, case.rank, *_summarise(outcomes, case.target), race.compile_time())
        reused += [case.name] * race.reused
        if race.shortlisted and _SHORTLIST not in summary.notes:
            summary.notes.append(_SHORTLIST)
    if reused:
        summary.notes.append(f"**From an earlier run**: the peers' and compile times of {', '.join(reused)}.")
    yield from (summary, details)


def _describe(run: Trajectory, outcome: Outcome) -> list[str]:
    last = run.at(run.sweeps)
    arrival = [str(run.first_within(outcome.target) or "never"), duration(run.seconds_to(outcome.target))]
    return [f"{last.loss:.6g}", str(run.sweeps), duration(last.seconds / run.sweeps), *arrival]


def _summarise(outcomes: list[Outcome], target: int) -> list[str]:
    ratio = median_ratio(outcomes)
    return [
        ", ".join(dict.fromkeys(outcome.peer for outcome in outcomes)),
        duration(statistics.median(outcome.peer_seconds for outcome in outcomes)),
        duration(statistics.median(outcome.our_seconds for outcome in outcomes)),
        f"**{ratio:.1f}x**",
        ", ".join("lost" if outcome.lost else f"{outcome.ratio:.1f}" for outcome in outcomes),
        f"{target}x",
        verdict(ratio >= target),
    ]
