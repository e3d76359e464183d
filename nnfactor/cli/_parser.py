"""The command's flags. One that is left out is None, so that the library's default holds."""

import argparse
import importlib.metadata
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from nnfactor.cli import _commands, _demo
from nnfactor.result.transform import TRANSFORM_METHODS

_MOST_RANKS = 1000


class UsageError(Exception):
    """The command line cannot be parsed."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        print("nnfactor", importlib.metadata.version("nnfactor"))
        parser.exit()


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="nnfactor", description="Nonnegative factorization of matrices and tensors.")
    top.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = top.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
        # Abbreviations would break users' scripts whenever a flag is added.
        sub = commands.add_parser(run.__name__, help=run.__doc__, description=run.__doc__, allow_abbrev=False)
        sub.add_argument("--traceback", action="store_true", help="show where an error arose")
        sub.set_defaults(run=run)
        return sub

    fit = command(_commands.fit)
    fit.add_argument("-k", "--rank", type=int, required=True, help="the number of components")
    _output(fit, "the folder for the results", required=True)
    _model(fit).add_argument(
        "--checkpoint", type=_path, metavar="FILE", help="save progress here, and resume from it"
    )
    _input(fit)

    rank = command(_commands.rank)
    rank.add_argument("--ranks", type=_ranks, default="1-10", help="such as 2-8 or 5,10,20 (default: 1-10)")
    rank.add_argument("--held-out", type=float, metavar="SHARE", help="the share of cells hidden for scoring")
    _output(rank, "a folder for the table and the best fit")
    _model(rank)
    _input(rank)

    transform = command(_commands.transform)
    transform.add_argument("fit", type=_path, metavar="FIT", help="a saved fit, or its folder")
    transform.add_argument("--method", choices=TRANSFORM_METHODS, help="default: fit")
    _output(transform, "a CSV file, in place of standard output")
    _input(transform)

    command(_commands.plugins)
    _output(command(_demo.demo), f"the picture (default: {_demo.PICTURE})")
    return top


def _output(sub: argparse.ArgumentParser, what: str, required: bool = False) -> None:
    sub.add_argument("-o", "--output", type=_path, metavar="OUT", required=required, help=what)
    sub.add_argument("--overwrite", action="store_true", help="replace earlier results")


def _model(sub: argparse.ArgumentParser) -> Any:
    sub.add_argument("--no-pictures", dest="pictures", action="store_false", help="write no PNG files")
    group = sub.add_argument_group("the model")
    add = group.add_argument
    add("--divergence", metavar="NAME", help="such as kl, is or beta:beta=0.5 (default: frobenius)")
    add(
        "--penalty", action="append", metavar="NAME", help="such as l1 or toeplitz:rho=0.3,mode=1; repeatable"
    )
    add("--labels", type=_path, metavar="FILE", help="each sample's class (default: the images' subfolders)")
    add("--labels-key", metavar="NAME", help="the column or array of that file")
    add("--sample-mode", default="0", metavar="MODE", help="its number or name; 1 if samples are columns")
    add("--init", choices=("auto", "random", "svd"), help="the start")
    add("--n-init", type=int, metavar="N", help="the number of starts, of which the best is kept")
    add("--seed", dest="random_state", type=int, metavar="N", help="the seed of the starts (default: 0)")
    add("--solver", choices=("auto", "mu"), help="mu is the plain multiplicative update")
    add("--scale", choices=("auto", "raw"), help="raw takes data and strengths in their own units")
    add("--shrinkage", type=float, metavar="S", help="0 for none (default: as missing cells require)")
    add("--max-iter", type=int, metavar="N", help="the most sweeps")
    add("--tol", type=float, help="stop once a sweep gains less than this share")
    add("--progress", action=argparse.BooleanOptionalAction, help="default: on a terminal, after 2 s")
    return group


def _input(sub: argparse.ArgumentParser) -> None:
    sub.add_argument("input", type=_path, metavar="INPUT", help="an array, table, sparse file or folder")
    sub.add_argument("--threads", dest="n_threads", type=int, metavar="N", help="default: all cores")
    add = sub.add_argument_group("reading INPUT").add_argument
    add("--key", help="the array to take from a .npz, .mat, HDF5 or Zarr file, or a 10x feature type")
    add("--sep", help="a table's separator (default: a comma for .csv, otherwise a tab)")
    add("--decimal", help="a table's decimal mark (default: a point)")
    add("--skip-rows", type=int, metavar="N", help="the lines above a table")
    add("--encoding", help="a table's text encoding (default: UTF-8)")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row holds names")
    add("--row-names", action=argparse.BooleanOptionalAction, help="whether the first column holds names")
    add(
        "--mask",
        type=_mask,
        metavar="FILE",
        help='True where a cell is observed, or "stored" for a sparse file',
    )
    add("--mask-key", metavar="NAME", help="the array of that file")
    add("--flatten", action="store_true", help="merge all modes after the first, as in images x pixels")


def _path(text: str) -> Path:
    """A shell leaves the tilde in --output=~/fits, and Windows leaves every one."""
    return Path(os.path.expanduser(text))


def _mask(text: str) -> Path | str:
    return text if text == "stored" else _path(text)


def _ranks(text: str) -> list[int]:
    ranks: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else ()
        if not 0 < len(span) <= _MOST_RANKS - len(ranks):
            raise argparse.ArgumentTypeError(
                f"{text!r} must list 1 to {_MOST_RANKS} ranks, as in 2-8 or 5,10,20"
            )
        ranks += span
    return ranks
