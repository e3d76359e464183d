"""What the readers share."""

import gzip
import io
from pathlib import Path
from typing import IO, Any

from nnfactor.data.names import Axis, Named

KEY_ARGUMENT = "key= (--key)"
"""How a message names it. For a second file, the command puts that file's own flag in its place."""


def unnamed(values: Any) -> Named:
    return Named(values, (Axis(),) * len(values.shape))


def format_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def open_bytes(path: Path) -> Any:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def open_text(path: Path, encoding: str = "utf-8-sig") -> IO[str]:
    return io.TextIOWrapper(open_bytes(path), encoding)


def separator(sep: str) -> str:
    """A tab is hard to type on a command line, so it may be spelt out."""
    return "\t" if sep in (r"\t", "tab") else sep


def option(name: str, value: object) -> str:
    """An option as it is typed in Python and on the command line, for messages."""
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"{name}={value} (--{'' if value else 'no-'}{flag})"
    return f"{name}={value!r} (--{flag} {value!r})"


def choose(keys: list[str], key: str | None) -> str:
    """The array to read from a file that holds `keys`."""
    if not keys:
        raise ValueError("it holds no arrays")
    if key is None and len(keys) == 1:
        return keys[0]
    if key in keys:
        return key
    problem = "it holds several arrays" if key is None else f"it holds no array named {key!r}"
    listed = ", ".join(map(repr, keys[:30])) + (", ..." if len(keys) > 30 else "")
    raise ValueError(f"{problem}; choose one of {listed} with {KEY_ARGUMENT}")
