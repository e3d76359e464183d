"""Which parts of a table are names and which are data: only as the file shows it, never by guess."""

import re

import numpy as np

from nnfactor.data.names import Named
from nnfactor.io._common import option

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "-nan", "NULL", "null", "None")
# Wider than what is parsed, so that "1,5", "12%" and "-" are reported as bad numbers, not taken for names.
_NUMBER_LIKE = re.compile(r"[\W\d]*(e[-+]?\d+|inf|infinity|true|false)?", re.IGNORECASE)
_TOTAL = re.compile(r"((grand )?totals?|sum|all):?", re.IGNORECASE)
_DATE_OR_TIME = re.compile(r"\d+[-/:]\d")


def settle_names(
    first: list[str], body: list[list[str]], header: bool | None, row_names: bool | None
) -> tuple[bool, bool]:
    """`header` and `row_names`, from a table's first row and the next few where the user gave none."""
    corner, column = first[0], [row[0] for row in body]
    text_row, text_column = _mostly_text(first[1:]), _mostly_text(column)
    # A cell of a kind that does not fit the row or column it starts must be the corner between names.
    named_rows = text_column or (_counts_from_zero(first[1:]) and _counts_from_zero(column))
    if header is None and (text_row or (corner == "" if named_rows else _is_text(corner))):
        header = True
    if row_names is None and (text_column or (header and corner == "")):
        row_names = True
    questions = [
        f"its first {part} ({', '.join(map(repr, cells[:4]))}) could be names or data: "
        f"pass {option(name, True)} for names or {option(name, False)} for data"
        for part, cells, name, answer in (
            ("row", first, "header", header),
            ("column", [corner, *column], "row_names", row_names),
        )
        if answer is None
    ]
    if questions:
        raise ValueError("; and ".join(questions))
    return bool(header), bool(row_names)


def refuse_totals(table: Named) -> None:
    """A last row or column that is called the total, and is one, would become a component of the fit."""
    for part, axis, values in zip(("row", "column"), table.axes, (table.values, table.values.T), strict=True):
        name = "" if axis.labels is None or len(values) < 3 else str(axis.labels[-1])
        if _TOTAL.fullmatch(name) and np.allclose(np.nansum(values[:-1], axis=0), values[-1], 0.01, 0):
            raise ValueError(
                f"its last {part}, {name!r}, is the sum of the others; remove it, or rename it to keep it"
            )


def _counts_from_zero(cells: list[str]) -> bool:
    """As pandas numbers the rows and columns that have no names."""
    return len(cells) > 1 and cells == list(map(str, range(len(cells))))


def _is_text(cell: str) -> bool:
    return cell not in MISSING and (not _NUMBER_LIKE.fullmatch(cell) or bool(_DATE_OR_TIME.match(cell)))


def _mostly_text(cells: list[str]) -> bool:
    """Most, because one "n.d." does not make a column of names, nor one "1990" a column of data."""
    return 2 * sum(map(_is_text, cells)) > len(cells) - cells.count("")
