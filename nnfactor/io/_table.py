"""CSV and TSV tables. pandas parses the numbers; the csv module reads the top and explains failures."""

import csv
import warnings
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from numbers import Integral
from pathlib import Path

import numpy as np

from nnfactor._extras import require
from nnfactor.data.names import Axis, Named
from nnfactor.io._common import open_bytes, open_text, option, separator
from nnfactor.io._layout import MISSING, refuse_totals, settle_names

_ROWS_INSPECTED = 20
_UTF8 = "utf-8-sig"


@dataclass(frozen=True)
class _Source:
    path: Path
    sep: str
    decimal: str
    encoding: str

    def __post_init__(self) -> None:
        for name, mark in (("sep", self.sep), ("decimal", self.decimal)):
            if not (isinstance(mark, str) and len(mark) == 1 and mark.isascii() and mark not in '\r\n"'):
                raise ValueError(f"{option(name, mark)} must be one ASCII character, such as ','")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise ValueError(f"{option('encoding', self.encoding)} is unknown; try 'cp1252'") from None

    def rows(self, skip: int) -> Iterator[tuple[int, list[str]]]:
        """Each row after `skip` lines, blank ones too, with the number of the line that it ends on."""
        with open_text(self.path, self.encoding) as text:
            reader = csv.reader(islice(text, skip, None), delimiter=self.sep, skipinitialspace=True)
            for cells in reader:
                yield skip + reader.line_num, list(map(str.strip, cells))

    def parse(self, skip: int, width: int, row_names: bool) -> tuple[np.ndarray | None, np.ndarray]:
        """The same rows as names and numbers."""
        pandas = require("pandas", "io")
        with open_text(self.path, self.encoding) as text, warnings.catch_warnings():
            warnings.simplefilter("ignore", pandas.errors.DtypeWarning)  # text among numbers is refused below
            deque(islice(text, skip), maxlen=0)
            frame = pandas.read_csv(
                text,
                sep=self.sep,
                decimal=self.decimal,
                header=None,
                names=range(width),
                index_col=0 if row_names else None,
                # The space keeps the names "NA" and "007" from being parsed.
                converters={0: " {}".format} if row_names else None,
                na_values=MISSING,
                keep_default_na=False,
                skipinitialspace=self.sep == " ",  # slower, and pandas parses " 1.5" without it
                skip_blank_lines=False,
            )
        values = frame.to_numpy()
        if values.dtype.kind not in "biuf":
            _check_numbers(self, skip, row_names)
            # Every cell is a number, but in a form that pandas leaves as text, such as ' NA' or ' "1"'.
            values = np.vectorize(partial(_number, decimal=self.decimal), otypes=[np.float64])(values)
        names = np.strings.strip(frame.index.to_numpy(str)) if row_names else None
        return names, values.astype(np.float64, copy=False)

    def has_full_rows(self, skip: int, width: int, count: int, names: np.ndarray | None) -> bool:
        """Whether the number of separators shows, without parsing, that none of `count` rows is short."""
        if self.sep in (" ", self.decimal) or self.encoding != _UTF8:
            return False
        with open_text(self.path) as text:
            others = "".join([*islice(text, skip), *([] if names is None else names.tolist())]).count(
                self.sep
            )
        with open_bytes(self.path) as file:
            blocks = (np.frombuffer(block, np.uint8) for block in iter(partial(file.read, 2**17), b""))
            found = sum(np.count_nonzero(block == ord(self.sep)) for block in blocks)
        return bool(found - others == count * (width - 1))


def read_table(
    path: Path,
    sep: str,
    decimal: str = ".",
    skip_rows: int = 0,
    header: bool | None = None,
    row_names: bool | None = None,
    encoding: str = _UTF8,
) -> Named:
    if not isinstance(skip_rows, Integral) or skip_rows < 0:
        raise ValueError(f"{option('skip_rows', skip_rows)} must be a number of lines, 0 or more")
    source = _Source(path, separator(sep), decimal, encoding)
    try:
        return _read(source, skip_rows, header, row_names)
    except UnicodeError as error:
        raise ValueError(
            f"it is not {encoding.removesuffix('-sig')} text; unpack it if compressed, save it as UTF-8, "
            f"or name its encoding, as in {option('encoding', 'cp1252')} or {option('encoding', 'utf-16')}"
        ) from error


def _read(source: _Source, skip_rows: int, header: bool | None, row_names: bool | None) -> Named:
    top = list(islice((row for row in source.rows(skip_rows) if any(row[1])), _ROWS_INSPECTED))
    if not top:
        raise ValueError("it has no rows" + (f" after {option('skip_rows', skip_rows)}" if skip_rows else ""))
    (first_line, first), body = top[0], [cells for _, cells in top[1:]]
    _check_first_row(first_line, first, body, header)
    if body and len(body[0]) == len(first) + 1 and header is not False:
        if not any(cells[-1] for cells in body):  # a separator ends each row but the first
            first = [*first, ""]
        elif row_names is not False:  # R's write.table leaves the corner out
            first = ["", *first]
    header, row_names = settle_names(first, body, header, row_names)

    skip = first_line if header else skip_rows
    if not header or len(body[0]) != len(first):
        _check_widths(iter(top[header:]), len(first))
    rows, values = _read_body(source, skip, len(first), row_names)
    columns = np.array(first[row_names:]) if header else None
    # Spreadsheets and trailing separators leave empty columns at the right.
    while values.shape[1] and not first[row_names + values.shape[1] - 1] and np.isnan(values[:, -1]).all():
        values = values[:, :-1]
    if columns is not None:
        columns = columns[: values.shape[1]]
        if "" in columns:
            raise ValueError(
                f"line {first_line} gives column {list(columns).index('') + row_names + 1} no name; name or "
                f"remove that column or, if the line is a title, pass {option('skip_rows', first_line)}"
            )
    corner = first[0] if header and row_names else None
    table = Named(values, (Axis(corner or None, rows), Axis(None, columns)))
    refuse_totals(table)
    return table


def _check_first_row(line: int, first: list[str], body: list[list[str]], header: bool | None) -> None:
    """Refuse a title, the single cell that a wrong separator leaves, and a header alone."""
    lone_cell = len(first) == 1 or (header is not False and not any(first[1:]))
    if lone_cell or (body and len(first) < len(body[0]) - 1):
        likely = max(";\t,|", key=first[0].count)
        likely = " " if likely not in first[0] and body and " " in body[-1][0] else likely
        raise ValueError(
            f"line {line} ({first[0][:40]!r}) has too few cells for a table; name the separator, as in "
            f"{option('sep', likely)}, or if the line is a title, pass {option('skip_rows', line)}"
        )
    if header is not False and not body:
        raise ValueError(f"it has a header and no data; if that row is data, pass {option('header', False)}")


def _read_body(
    source: _Source, skip: int, width: int, row_names: bool
) -> tuple[np.ndarray | None, np.ndarray]:
    try:
        names, values = source.parse(skip, width, row_names)
    except ValueError:
        _check_widths(source.rows(skip), width)
        raise
    # pandas pads short and blank rows, so either ends in NaN.
    open_ended = np.isnan(values[:, -1])
    if open_ended.any() and (
        np.isnan(values[open_ended]).all(axis=1).any()
        or not source.has_full_rows(skip, width, len(values), names)
    ):
        filled = _check_widths(source.rows(skip), width)
        return None if names is None else names[filled], values[filled]
    return names, values


def _check_widths(rows: Iterator[tuple[int, list[str]]], width: int) -> list[bool]:
    """Refuse rows of another width, and return which rows are not blank."""
    filled = []
    for line, cells in rows:
        filled.append(any(cells))
        if len(cells) > width or (filled[-1] and len(cells) < width):
            raise ValueError(
                f"line {line} has {len(cells)} cell(s) where the first row has {width}; mend that line, name "
                f"the separator with sep= (--sep), or skip a title with skip_rows= (--skip-rows)"
            )
    return filled


def _check_numbers(source: _Source, skip: int, row_names: bool) -> None:
    for line, cells in source.rows(skip):
        for column, cell in enumerate(cells[row_names:], 1 + row_names):
            if not _is_number(cell, source.decimal):
                other = "," if source.decimal == "." else "."
                cure = (
                    f"if {other!r} is the decimal mark, pass {option('decimal', other)}; "
                    "thousands separators must be removed"
                    if other in cell and _is_number(cell.replace(source.decimal, ""), other)
                    else "leave missing cells empty, remove columns of text, name the separator with sep= "
                    "(--sep), or skip lines above the header with skip_rows= (--skip-rows)"
                )
                raise ValueError(f"line {line}, column {column} holds {cell[:40]!r}, not a number; {cure}")


def _number(cell: object, decimal: str) -> float:
    text = str(cell).strip().strip('"')
    return np.nan if text in MISSING else float(text.replace(decimal, "."))


def _is_number(cell: str, decimal: str) -> bool:
    try:
        _number(cell, decimal)
    except ValueError:
        return False
    return cell.isascii() and "_" not in cell and (decimal == "." or "." not in cell)
