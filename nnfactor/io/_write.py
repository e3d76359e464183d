"""Tables for spreadsheets."""

import csv
import os
from collections.abc import Sequence
from types import SimpleNamespace
from typing import IO, Any

import numpy as np


def write_table(frame: Any, path: str | os.PathLike[str]) -> None:
    """Write a DataFrame as UTF-8 CSV, with an apostrophe before text that a spreadsheet would evaluate."""
    safe = frame.rename(index=_as_text, columns=_as_text).rename_axis(index=_as_text, columns=_as_text)
    for position, dtype in enumerate(safe.dtypes):
        if dtype.kind == "O":
            safe.isetitem(position, safe.iloc[:, position].astype(object).map(_as_text))
    # With this line ending, as in RFC 4180, a name that holds either character is quoted.
    safe.to_csv(path, lineterminator="\r\n")


def write_matrix(file: IO[str], header: Sequence[str], names: Sequence[str], values: np.ndarray) -> None:
    """Write named rows of numbers as `write_table` would, to nine digits, without pandas and faster."""
    # The csv module returns what `write` does. It sees only the text, as it is slow to scan numbers.
    line = csv.writer(SimpleNamespace(write=str)).writerow
    numbers = ",".join(["%.9g"] * values.shape[1]) + "\r\n"
    file.write(line(map(_as_text, header)))
    for name, row in zip(names, values, strict=True):
        file.write(line([_as_text(name), ""]).removesuffix("\r\n") + numbers % tuple(row.tolist()))


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
