"""The choice of a reader for a path."""

import csv
import inspect
import os
import tokenize
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

from nnfactor.data.names import Named
from nnfactor.io import _arrays, _images, _market, _sparse
from nnfactor.io._common import format_suffix, option
from nnfactor.io._table import read_table

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".tab": "\t", ".txt": "\t"}
_TEXT_READERS: dict[str, Callable[..., Named]] = {
    **{suffix: partial(read_table, sep=sep) for suffix, sep in _SEPARATORS.items()},
    ".mtx": _market.read_matrix_market,
    ".tns": _sparse.read_frostt,
}
_READERS: dict[str, Callable[..., Named]] = {
    ".npy": _arrays.read_npy,
    ".npz": _arrays.read_npz,
    ".mat": _arrays.read_mat,
    ".h5": _arrays.read_hdf5,
    ".hdf5": _arrays.read_hdf5,
    **_TEXT_READERS,
}
# How the libraries report a file that is cut short or is not what its name says.
_DAMAGE = (
    *(ValueError, OSError, EOFError, OverflowError, KeyError, RuntimeError, SyntaxError),
    *(csv.Error, tokenize.TokenError, zipfile.BadZipFile, zlib.error),
)


def read(
    path: str | os.PathLike[str],
    *,
    key: str | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    skip_rows: int | None = None,
    header: bool | None = None,
    row_names: bool | None = None,
    encoding: str | None = None,
) -> Named:
    """Read an array, with its names and classes if it has any, from a file or a folder.

    Parameters
    ----------
    path
        A .npy, .npz, .mat, .h5 or .hdf5 file; a .csv, .tsv, .tab, .txt, .mtx or .tns file, gzipped or
        not; or a folder that holds a Zarr store, 10x Genomics counts or images.
    key
        Which array to read from a .npz, .mat, HDF5 or Zarr file that holds several, or which type of
        feature from a 10x folder.
    sep, decimal
        A table's separator (by default a comma for .csv, otherwise a tab) and decimal mark (a point).
    skip_rows
        How many lines above the table to skip.
    header, row_names
        Whether a table's first row, and its first column, hold names. Needed when they hold numbers.
    encoding
        A table's text encoding, by default UTF-8.

    Returns
    -------
    Named
        `values` is an array, a SciPy sparse array or a lazy HDF5 or Zarr array; `axes` names each mode;
        `classes` gives each image's subfolder.
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"cannot read {path}: there is no such file or folder")
    options = {
        "key": key,
        "sep": sep,
        "decimal": decimal,
        "skip_rows": skip_rows,
        "header": header,
        "row_names": row_names,
        "encoding": encoding,
    }
    given = {name: value for name, value in options.items() if value is not None}
    try:
        reader = _folder_reader(path) if path.is_dir() else _file_reader(path)
        for name, value in given.items():
            if name not in inspect.signature(reader).parameters:
                raise ValueError(f"{option(name, value)} does not apply to this format; leave it out")
        return reader(path, **given)
    except PermissionError:
        raise
    except _DAMAGE as error:
        raise ValueError(f"cannot read {path}: {' '.join(str(error).splitlines())}") from error


def is_table(path: Path) -> bool:
    return format_suffix(path) in _SEPARATORS


def _folder_reader(folder: Path) -> Callable[..., Named]:
    if any((folder / name).exists() for name in ("zarr.json", ".zarray", ".zgroup")):
        return _arrays.read_zarr
    return _sparse.read_10x if _sparse.find_10x_matrices(folder) else _images.read_images


def _file_reader(path: Path) -> Callable[..., Named]:
    reader = (_TEXT_READERS if path.suffix.lower() == ".gz" else _READERS).get(format_suffix(path))
    if reader is None:
        raise ValueError(
            f"its extension is none of {', '.join(_READERS)} (or .gz after {', '.join(_TEXT_READERS)}); "
            "for images, 10x counts or Zarr give the folder, and save a spreadsheet as CSV"
        )
    if path.stat().st_size == 0:
        raise ValueError("the file is empty")
    return reader
