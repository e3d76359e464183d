"""Our plain call beside each peer's: every library with its own start and its own stopping rule."""

import time
from collections.abc import Iterator

from benchmarks.cases import CASES
from benchmarks.loss import neutral_loss
from benchmarks.peers import PYTTB_SECONDS, peers_for, weighted
from benchmarks.report import Options, Table, duration, verdict
from benchmarks.runners import fit, warm_up

_CONVERGED = {True: "yes", False: "no", None: "not reported"}


def defaults(options: Options) -> Iterator[Table]:
    header = ["Case", "Library", "Loss", "Time", "Converged", "Our loss / its", "Its time / ours", ""]
    note = (
        "Each library is told the rank, the divergence and a seed. The target is a loss no higher, sooner, "
        f"and converged. pyttb is stopped after the outer iteration that passes {PYTTB_SECONDS} s, short of "
        "its 1000."
    )
    table = Table("Default calls", header, [note])
    for case in (case for case in CASES if options.wants(case.name)):
        task = case.task(options.quick)
        fit(task, options.threads, max_iter=10, progress=False)
        began = time.perf_counter()
        ours = fit(task, options.threads, progress=False)
        seconds, loss = time.perf_counter() - began, neutral_loss(task.data, weighted(*ours), task.beta)
        table.add(
            case.name, "**nnfactor**", f"{loss:.6g}", duration(seconds), _CONVERGED[ours.converged], *[""] * 3
        )
        for peer in peers_for(task):
            if peer.default is None or (options.quick and peer.module == "pyttb"):
                continue
            warm_up(peer, case, options.threads)
            theirs = peer.default(task, options.threads)
            their_loss = neutral_loss(task.data, theirs.factors, task.beta)
            table.add(
                *(case.name, peer.name, f"{their_loss:.6g}", duration(theirs.seconds)),
                *(
                    _CONVERGED[theirs.converged],
                    f"{loss / their_loss:.5f}",
                    f"{theirs.seconds / seconds:.2f}x",
                ),
                verdict(ours.converged and loss <= their_loss and seconds < theirs.seconds),
            )
    yield table
