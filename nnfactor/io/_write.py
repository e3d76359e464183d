"""Tables for spreadsheets."""

import os
from typing import Any


def write_table(frame: Any, path: str | os.PathLike[str]) -> None:
    """Write a DataFrame as UTF-8 CSV, with an apostrophe before text that a spreadsheet would evaluate."""
    safe = frame.rename(index=_as_text, columns=_as_text).rename_axis(index=_as_text, columns=_as_text)
    for position, dtype in enumerate(safe.dtypes):
        if dtype.kind == "O":
            safe.isetitem(position, safe.iloc[:, position].astype(object).map(_as_text))
    # With this line ending, as in RFC 4180, a name that holds either character is quoted.
    safe.to_csv(path, lineterminator="\r\n")


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
