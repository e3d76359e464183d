"""The ORL and Yale faces, from a folder or a cached download, and generated Swimmer images."""

import itertools
import os
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnfactor._extras import require
from nnfactor.io._images import list_files, stack_images

__all__ = ["Faces", "orl", "swimmer", "swimmer_parts", "yale"]

_ORL_URL = "https://www.cl.cam.ac.uk/Research/DTG/attarchive/pub/data/att_faces.zip"
_ORL_SHA256 = "509d763bd2276aa054d260d7f1000e8be212738134f2f83d8ff13bc2adf1c8ec"
_YALE_URL = "http://vision.ucsd.edu/datasets/yale_face_dataset_original/yalefaces.zip"
_YALE_CONDITIONS = (
    *("centerlight", "glasses", "happy", "leftlight", "noglasses", "normal"),
    *("rightlight", "sad", "sleepy", "surprised", "wink"),
)

_Folder = str | os.PathLike[str] | None


@dataclass(frozen=True, eq=False)
class Faces:
    """`images` (samples, height, width), each one's person in `labels` and, for Yale, its `conditions`."""

    images: np.ndarray
    labels: np.ndarray
    conditions: np.ndarray | None = None


def orl(
    folder: _Folder = None, *, cache: _Folder = None, url: str = _ORL_URL, sha256: str | None = _ORL_SHA256
) -> Faces:
    """The ORL faces of Olivetti Research Laboratory: 40 people x 10 images of 112 x 92 pixels.

    They are read from `folder`, which holds s1/1.pgm to s40/10.pgm at any depth. Without one, the zip
    archive at `url` is downloaded once into `cache` (by default the user's) and checked against `sha256`.
    """
    root = _download(url, sha256, cache) if folder is None else Path(folder).expanduser()
    found = {"/".join(name.lower().split("/")[-2:]): name for name in list_files(root)}
    wanted = [f"s{person}/{shot}.pgm" for person in range(1, 41) for shot in range(1, 11)]
    return Faces(_load(root, found, wanted), np.repeat(np.arange(1, 41), 10))


def yale(
    folder: _Folder = None, *, cache: _Folder = None, url: str = _YALE_URL, sha256: str | None = None
) -> Faces:
    """The Yale Face Database: 15 people x 11 conditions, in alphabetical order, of 243 x 320 pixels.

    They are read from `folder`, which holds subject01.centerlight to subject15.wink at any depth, or are
    downloaded as for `orl`.
    """
    root = _download(url, sha256, cache) if folder is None else Path(folder).expanduser()
    # In reverse, so that subject01.glasses wins over the archive's spare subject01.glasses.gif.
    names = reversed(list(list_files(root)))
    found = {re.sub(r"\.(gif|pgm|png)$", "", Path(name).name.lower()): name for name in names}
    if "subject01" in found:  # the archive's name for it is subject01.gif
        found.setdefault("subject01.centerlight", found["subject01"])
    wanted = [f"subject{person:02}.{condition}" for person in range(1, 16) for condition in _YALE_CONDITIONS]
    return Faces(_load(root, found, wanted), np.repeat(np.arange(1, 16), 11), np.tile(_YALE_CONDITIONS, 15))


def _load(root: Path, found: dict[str, str], wanted: list[str]) -> np.ndarray:
    if missing := [name for name in wanted if name not in found]:
        raise ValueError(
            f"{root} lacks {len(missing)} of the {len(wanted)} images, such as {missing[0]}; "
            "nnfactor.io.read takes a folder with any selection of images"
        )
    return stack_images(root, [found[name] for name in wanted])


def _download(url: str, sha256: str | None, cache: _Folder) -> Path:
    """The folder into which the archive at `url` is unpacked."""
    pooch = require("pooch", "io")
    advice = "get the archive another way, unpack it and pass its folder"
    try:
        archive = Path(pooch.retrieve(url, sha256, path=cache or pooch.os_cache("nnfactor")))
    except OSError as error:
        raise OSError(f"could not download {url} ({error}); {advice}") from error
    unpacked = archive.with_name(f"{archive.name}.unpacked")
    try:
        # Unpacking every time is quick, and mends a folder that an interrupted call left incomplete.
        with zipfile.ZipFile(archive) as members:
            members.extractall(unpacked)
    except zipfile.BadZipFile as error:
        archive.unlink()  # an error page must not stay in the cache
        raise ValueError(f"{url} did not give a zip archive; {advice}") from error
    return unpacked


def swimmer_parts() -> np.ndarray:
    """The 17 disjoint parts of `swimmer`, (17, 32, 32): the torso, then four positions of each limb."""
    parts = np.zeros((17, 32, 32), np.uint8)
    parts[0, 9:23, 15:17] = 1
    reach = np.arange(1, 7)
    upper_left = np.zeros((4, 32, 32), np.uint8)
    for limb, (down, right) in zip(upper_left, [(-1, 0), (-1, -1), (0, -1), (1, -1)], strict=True):
        limb[8 + down * reach, 14 + right * reach] = 1
    parts[1:] = np.concatenate([np.flip(upper_left, axes) for axes in [(), (2,), (1,), (1, 2)]])
    return parts


def swimmer() -> np.ndarray:
    """256 binary images, (256, 32, 32), of a torso whose four limbs each take four positions.

    A drawing of our own after the test of Donoho and Stodden (NIPS 2003).
    """
    parts = swimmer_parts()
    poses = np.array(list(itertools.product(range(4), repeat=4)))
    return parts[0] + parts[1 + 4 * np.arange(4) + poses].sum(axis=1, dtype=np.uint8)
