"""The class of each sample, from a file."""

import csv
from pathlib import Path

import numpy as np

from nnfactor.data.names import label_text
from nnfactor.io._common import KEY_ARGUMENT, format_suffix, open_text, separator
from nnfactor.io._layout import MISSING
from nnfactor.io._read import read

_NO_CLASS = {*MISSING, "NaT"} - {"None"}  # "None" is a common name for a control group.


def read_classes(
    path: Path, samples: np.ndarray | None, key: str | None, sep: str | None, encoding: str | None
) -> list[object]:
    """From a vector in an array file, or from a table with a row for each sample.

    A table has one column of classes, or the samples' names and then their classes. With `key` it has a
    header, which names the column of classes. Names are matched to `samples`, where the data have any.
    """
    suffix = format_suffix(path)
    if suffix in (".npy", ".npz", ".mat", ".h5", ".hdf5"):
        try:
            classes = np.squeeze(read(path, key=key).values)
        except ValueError as error:
            raise ValueError(str(error).replace(KEY_ARGUMENT, "--labels-key")) from error
        if classes.ndim != 1:
            raise ValueError(
                f"--labels {path} has shape {classes.shape}, but needs one class for each sample"
            )
        return list(classes.tolist())
    delimiter = separator(sep or ("," if suffix == ".csv" else "\t"))
    try:
        with open_text(path, encoding or "utf-8-sig") as text:
            reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
            rows = [[cell.strip() for cell in row] for row in reader]
        return _from_rows(_without_padding(rows), samples, key)
    except (ValueError, EOFError, csv.Error) as error:
        raise ValueError(f"cannot read --labels {path}: {error}") from error


def _without_padding(rows: list[list[str]]) -> list[list[str]]:
    """Blank rows mean nothing, except within a single column, where they are samples without a class."""
    if any(len(row) > 1 for row in rows):
        return [row for row in rows if any(row)]
    written = [number for number, row in enumerate(rows) if row]
    return [row or [""] for row in rows[written[0] : written[-1] + 1]] if written else []


def _from_rows(rows: list[list[str]], samples: np.ndarray | None, key: str | None) -> list[object]:
    if not rows:
        raise ValueError("it is empty")
    if len(widths := {len(row) for row in rows}) > 1:
        raise ValueError(f"its rows have from {min(widths)} to {max(widths)} cells, but must be equally long")
    column = len(rows[0]) - 1
    if key is not None:
        if key not in rows[0]:
            raise ValueError(f"--labels-key {key!r} is not in its first row, {rows[0][:30]}")
        column, rows = rows[0].index(key), rows[1:]
    elif column > 1:
        raise ValueError(f"it has several columns; choose one of {rows[0][:30]} with --labels-key")
    if column and samples is not None:
        rows = _by_name(rows, [label_text(name) for name in samples])
    classes: list[object] = [row[column] for row in rows]
    if unknown := [number for number, label in enumerate(classes) if label in _NO_CLASS]:
        raise ValueError(f"sample {unknown[0]}, counting from 0, has no class, and every sample needs one")
    if len(set(classes)) == len(classes):
        raise ValueError(
            "no two samples share a class; if it has several columns, separate them with commas in a .csv "
            "file, with tabs in any other, or as --sep says for INPUT"
        )
    return classes


def _by_name(rows: list[list[str]], samples: list[str]) -> list[list[str]]:
    named = {row[0]: row for row in rows}
    if absent := [name for name in samples if name not in named]:
        raise ValueError(f"its first column lacks {len(absent)} of the data's samples, such as {absent[0]!r}")
    if repeated := [row[0] for row in rows if row != named[row[0]]]:
        raise ValueError(f"it has differing rows for the sample {repeated[0]!r}")
    return [named[name] for name in samples]
