"""The command `nnfactor`. Errors and warnings are one line each."""

import gc
import os
import sys
import warnings
from collections.abc import Sequence

from nnfactor.cli._output import printable
from nnfactor.cli._parser import UsageError, parser

__all__ = ["main", "program"]

# Their messages are written for users; any other error also needs its type to be understood.
_EXPLAINED = (ValueError, TypeError, OSError, ImportError, MemoryError)


def program() -> int:
    """`main` as a whole process. Looking for garbage among modules would take a quarter of a short run."""
    gc.freeze()
    gc.set_threshold(100_000)
    status = main()
    gc.freeze()  # Or the interpreter would search them all again as it exits.
    return status


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status: 0, 1 for an error, 2 for wrong usage, 130 for Ctrl-C."""
    try:
        args = parser().parse_args(argv)
    except UsageError as error:
        return _fail(error, 2)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _tell("warning", message)
            args.run(args)
            sys.stdout.flush()
    except BrokenPipeError:  # As after `| head`. Python would report it again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    except Exception as error:
        if args.traceback:
            raise
        if isinstance(error, OSError) and error.filename and error.strerror:
            return _fail(f"{error.filename}: {error.strerror}", 1)
        return _fail(error if isinstance(error, _EXPLAINED) and str(error) else repr(error), 1)
    return 0


def _fail(message: object, status: int) -> int:
    _tell("error", message)
    return status


def _tell(kind: str, message: object) -> None:
    print(f"nnfactor: {kind}: {printable(' '.join(str(message).splitlines()))}", file=sys.stderr)
