"""Every public feature on tiny, usual and ten-times-usual inputs, beside its nearest peer."""

import itertools
from collections.abc import Iterator

from benchmarks.report import Options, Table, duration
from benchmarks.sweep_command import commands
from benchmarks.sweep_features import features
from benchmarks.sweep_fits import SWEEPS, fits

# A host's speed drifts between one side's timing and the other's, so brief jobs give the median of five gaps.
_BRIEF, _MORE_ROUNDS = 0.03, 4
_NOTE = (
    "Generated data. A gap above 1 means that nnfactor is slower. In `to-loss` rows the peer takes "
    f"{SWEEPS} sweeps, and nnfactor is timed as one whole call from the same start to within 0.1% of that "
    "loss. In `sweeps` rows both take that many, and the peer bears no penalty. scikit-learn cannot hide "
    "cells, so beside `select_rank` it only fits each rank as often, with no scoring. In the other rows "
    "each library stops by its own default rule, so their losses differ. `command` rows time a whole new "
    "process, from reading the file to writing the results."
)


def sweep(options: Options) -> Iterator[Table]:
    table = Table("Every feature", ["Case", "Input", "nnfactor", "Peer", "Its time", "Gap"], [_NOTE])
    for name, shape, peer, measure in itertools.chain(fits(options), features(options), commands(options)):
        if options.wants(name):
            rounds = [measure()]
            rounds += [
                measure() for _ in range(_MORE_ROUNDS if max(rounds[0]) < _BRIEF and not options.quick else 0)
            ]
            ours, theirs = sorted(rounds, key=lambda times: times[0] / times[1])[len(rounds) // 2]
            size = " x ".join(map(str, shape))
            table.add(name, size, duration(ours), peer, duration(theirs), f"{ours / theirs:.2f}")
    table.rows.sort(key=lambda row: -float(row[-1]))
    yield table
