"""Run the benchmarks, and write each section's tables and plots as it finishes."""

import argparse
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

import numba
from threadpoolctl import threadpool_limits

from benchmarks import crops, defaults, endurance, passes, races, resources, sweep
from benchmarks.report import Options, Table, conditions, machine

SECTIONS: dict[str, Callable[[Options], Iterable[Table]]] = {
    "races": races.races,
    "defaults": defaults.defaults,
    "crops": crops.crops,
    "rate": passes.rate,
    "mu": passes.multiplicative,
    "overheads": passes.overheads,
    "threads": resources.threads,
    "memory": resources.memory,
    "start": resources.start,
    "growth": resources.growth,
    "sweep": sweep.sweep,
    "endurance": endurance.endurance,
}


def parse() -> tuple[list[str], Options]:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add, most = parser.add_argument, numba.config.NUMBA_NUM_THREADS
    add("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)}; by default all")
    add("--quick", action="store_true", help="small inputs and few sweeps, written to results/quick")
    add("--case", action="append", default=[], help="only the rows with this name or pattern, such as 'kl-*'")
    add("--starts", type=int, help="starts in a race: 3, or 1 with --quick")
    add("--threads", type=int, default=most, help="for every library alike")
    add("--reuse-peers", action="store_true", help="take the peers' side of a race from the last run of it")
    add("--shortlist", action="store_true", help="leave out peers that a heat or the first start rules out")
    add("--output", type=Path, default=Path(__file__).parent / "results", help="the results folder")
    given = parser.parse_args()
    if unknown := [name for name in given.sections if name not in SECTIONS]:
        parser.error(f"there is no section {unknown[0]!r}; choose from {', '.join(SECTIONS)}")
    starts = (1 if given.quick else 3) if given.starts is None else given.starts
    if starts < 1 or not 1 <= given.threads <= most:
        parser.error(f"--starts must be at least 1, and --threads from 1 to {most}")
    folder = given.output / "quick" if given.quick else given.output
    options = Options(
        folder, given.threads, given.quick, given.case, starts, given.reuse_peers, given.shortlist
    )
    return given.sections or list(SECTIONS), options


def main() -> None:
    sections, options = parse()
    options.folder.mkdir(parents=True, exist_ok=True)
    (options.folder / "machine.md").write_text(machine().markdown() + "\n")
    # Most fits here are cut short on purpose.
    warnings.simplefilter("ignore")
    print(conditions(options))
    written = False
    for name in sections:
        print(f"\n# {name}", flush=True)
        with threadpool_limits(options.threads):
            tables = [table.markdown() for table in SECTIONS[name](options) if table.rows]
        if tables:
            # A few cases do not replace the whole table.
            path = options.folder / f"{name}{'-selected' * bool(options.cases)}.md"
            path.write_text("\n\n".join([f"# {name.capitalize()}", conditions(options), *tables]) + "\n")
            print(f"wrote {path}")
            written = True
    if not written:
        raise SystemExit(f"no case matches {' or '.join(options.cases)}; a case is a table's first column")


if __name__ == "__main__":
    main()
