"""The commands that work on a user's files. Each docstring is the command's help."""

import inspect
import sys
from argparse import Namespace

from nnfactor.cli import _output as output
from nnfactor.cli._inputs import fit_options, given, read_data, sources
from nnfactor.fit.factorize import factorize
from nnfactor.plugin import registry
from nnfactor.result.factorization import Factorization, load
from nnfactor.selection import RankScan, select_rank


def fit(args: Namespace) -> None:
    """Factorize a file, and write the fit, a CSV for each factor, a picture and a summary."""
    _claim_folder(args)
    data, mask, image_shape = read_data(args)
    options = fit_options(args, data) | given(args, "checkpoint")
    if args.checkpoint is not None:  # It may be meant to lie among the results.
        args.output.mkdir(parents=True, exist_ok=True)
    _report(args, factorize(data, args.rank, mask=mask, **options), None, image_shape)


def rank(args: Namespace) -> None:
    """Choose the rank by how well fits predict hidden cells."""
    if args.output is not None:
        _claim_folder(args)
    data, mask, image_shape = read_data(args)
    scan = select_rank(data, args.ranks, mask=mask, **fit_options(args, data), **given(args, "held_out"))
    _report(args, scan.best, scan, image_shape)


def transform(args: Namespace) -> None:
    """Express new samples in the components of a saved fit, as CSV."""
    path = args.fit / output.FIT if args.fit.is_dir() else args.fit
    if args.output is not None:
        output.claim_file(args.output, args.overwrite, [path, *sources(args)])
    saved = load(path)
    data, mask, _ = read_data(args)
    if len(data.axes) > len(saved.axes) == 2:
        raise ValueError(
            f"the fit is of a matrix, but the data have shape {data.values.shape}; try --flatten"
        )
    features = saved.transform(data, mask=mask, **given(args, "method", "n_threads"))
    table = features, saved.sample_mode, data.axes[saved.sample_mode]
    if args.output is None:
        output.write_factor(sys.stdout, *table)
    else:
        args.output.parent.mkdir(parents=True, exist_ok=True)
        with output.open_csv(args.output) as file:
            output.write_factor(file, *table)


def plugins(args: Namespace) -> None:
    """List the installed divergences and penalties, with their parameters."""
    for kind in registry.KINDS:
        output.say(f"{kind}:")
        for name, factory, provider in sorted(registry.entries(kind), key=lambda entry: entry.name):
            parameters = [
                each.name if each.default is each.empty else f"{each.name}={each.default}"
                for each in inspect.signature(factory).parameters.values()
            ]
            output.say(f"  {name:<17} {', '.join(parameters):<34} {provider}")


def _claim_folder(args: Namespace) -> None:
    output.claim(args.output, output.results_in(args.output), args.overwrite, sources(args))


def _report(
    args: Namespace, result: Factorization, scan: RankScan | None, image_shape: tuple[int, ...] | None
) -> None:
    text = ("" if scan is None else f"{scan!r}\n") + output.summary(result)
    if args.output is not None:
        output.write_results(args.output, result, scan, text)
        if args.pictures and output.can_draw():
            output.write_pictures(args.output, result, scan, image_shape)
        text += f"\nwrote {', '.join(path.name for path in output.results_in(args.output))} in {args.output}"
    output.say(text)
