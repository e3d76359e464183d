"""The container of saved fits and checkpoints: a zip of one JSON header and .npy arrays, without pickle."""

import io
import json
import os
import secrets
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

_HEADER = "header.json"
# How zipfile, json and NumPy report bytes that are not what they should be.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
    LookupError,
    TypeError,
    ValueError,
)


def write_archive(
    path: str | os.PathLike[str],
    kind: str,
    version: int,
    header: Mapping[str, Any],
    arrays: Mapping[str, np.ndarray],
) -> None:
    """Write exactly `path`, which holds either its old content or all of the new, whatever happens."""
    text = json.dumps(
        {"kind": f"nnfactor {kind}", "version": version, "arrays": list(arrays), "header": header}
    )
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {target.parent}")
    if target.exists() and not target.is_file():
        raise ValueError(f"cannot write {path}: it exists and is not a file; name a file")
    draft = target.with_name(f".nnfactor-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(zipfile.ZipInfo(_HEADER), text)
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def read_archive(
    path: str | os.PathLike[str], kind: str, newest_version: int
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header and the arrays that `write_archive` was given."""
    with Path(path).expanduser().open("rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            top = json.loads(archive.read(_HEADER))
            if top["kind"] != f"nnfactor {kind}":
                problem = f"it holds {top['kind']!r}, not 'nnfactor {kind}'"
            elif top["version"] > newest_version:
                problem = (
                    f"it has format version {top['version']}, and this nnfactor reads up to version "
                    f"{newest_version}; upgrade nnfactor"
                )
            else:
                return dict(top["header"]), {name: _array(archive, name) for name in top["arrays"]}
        except _DAMAGE as error:
            raise ValueError(
                f"cannot load {path}: it is damaged, or is no nnfactor {kind} ({error})"
            ) from error
    raise ValueError(f"cannot load {path}: {problem}")


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    # Reading the member whole checks its CRC before NumPy trusts the shape that it states.
    return np.lib.format.read_array(io.BytesIO(archive.read(f"{name}.npy")), allow_pickle=False)
