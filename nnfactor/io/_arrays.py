"""Binary array files: NumPy, MATLAB, HDF5 and Zarr."""

from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from nnfactor._extras import require
from nnfactor.data.names import Axis, Named
from nnfactor.io._common import KEY_ARGUMENT, choose, unnamed

_MATLAB_NUMBERS = {"double", "single", "logical", "sparse"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def read_npy(path: Path) -> Named:
    # Unlike np.load, this has no route to pickle and does not recommend one for a damaged file.
    return unnamed(np.lib.format.open_memmap(path, mode="r"))


def read_npz(path: Path, key: str | None = None) -> Named:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        if key is None and {"format", "shape", "data"} < set(archive.files):
            return unnamed(_load_sparse(path))
        return unnamed(np.asarray(archive[choose(archive.files, key)]))


def _load_sparse(path: Path) -> Any:
    matrix = scipy.sparse.load_npz(path)
    return _checked(getattr(scipy.sparse, f"{matrix.format}_array")(matrix))


def _checked(matrix: Any) -> Any:
    """SciPy trusts a compressed matrix's indices, and writes out of bounds if they are damaged."""
    if hasattr(matrix, "check_format"):
        matrix.check_format()
    return matrix


def read_mat(path: Path, key: str | None = None) -> Named:
    try:
        if scipy.io.matlab.matfile_version(path)[0] == 2:
            return unnamed(_read_mat_hdf5(path, key))
        name = choose([name for name, _, kind in scipy.io.whosmat(path) if kind in _MATLAB_NUMBERS], key)
        values = scipy.io.loadmat(path, variable_names=[name], spmatrix=False)[name]
    except (scipy.io.matlab.MatReadError, IndexError, TypeError) as error:
        raise ValueError(f"it is damaged or is not a MATLAB file ({error})") from error
    return unnamed(_checked(values))


def _read_mat_hdf5(path: Path, key: str | None) -> Any:
    """Version 7.3: HDF5 with the modes in reverse order, and sparse matrices as groups."""
    with require("h5py", "io").File(path, "r") as file:
        kinds = {name: np.bytes_(item.attrs.get("MATLAB_class", b"")).decode() for name, item in file.items()}
        item = file[choose([name for name, kind in kinds.items() if kind in _MATLAB_NUMBERS], key)]
        if item.attrs.get("MATLAB_empty"):
            raise ValueError(f"{item.name[1:]!r} is an empty array")
        if "MATLAB_sparse" not in item.attrs:
            return item[()].T
        shape = int(item.attrs["MATLAB_sparse"]), len(item["jc"]) - 1
        if "data" not in item:
            return scipy.sparse.csc_array(shape)
        return _checked(scipy.sparse.csc_array((item["data"][()], item["ir"][()], item["jc"][()]), shape))


def read_hdf5(path: Path, key: str | None = None) -> Named:
    h5py = require("h5py", "io")
    file = h5py.File(path, "r")  # HDF5 keeps it open for as long as the dataset lives
    dataset = file.get(key) if key else None
    if not isinstance(dataset, h5py.Dataset):
        names: list[bytes] = []

        def collect(name: bytes, info: Any) -> None:
            if info.type == h5py.h5o.TYPE_DATASET:
                names.append(name)

        h5py.h5o.visit(file.id, collect, info=True)  # Unlike `visititems`, this opens nothing.
        try:
            key = choose([name.decode(errors="surrogateescape") for name in names], key)
        except ValueError:
            file.close()  # or the traceback would keep it locked
            raise
        dataset = file[key]
    if dataset.shape is None:
        raise ValueError(f"{key!r} is an empty dataset")
    return unnamed(dataset)


def read_zarr(path: Path, key: str | None = None) -> Named:
    zarr = require("zarr", "io")
    array = zarr.open(path, mode="r")
    if isinstance(array, zarr.Group):
        members = {name: item for name, item in array.members(max_depth=None) if isinstance(item, zarr.Array)}
        array = members[choose(sorted(members), key and key.strip("/"))]
    elif key is not None:
        raise ValueError(f"it is a single Zarr array; leave {KEY_ARGUMENT} out")
    metadata = array.metadata.to_dict()
    if "pickle" in repr([metadata.get(part) for part in ("filters", "compressor", "codecs")]).lower():
        raise ValueError(
            "its chunks are pickled, and reading them could run code; save it with another codec"
        )
    names = metadata.get("dimension_names") or [None] * array.ndim
    return Named(array, tuple(Axis(name) for name in names))
