"""Folders of images."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from nnfactor._extras import require
from nnfactor.data.names import Axis, Named

# Anything else must be an image: extensions cannot tell, as Yale's are ".happy" and ".wink".
_NOT_IMAGES = re.compile(
    r"\..*|__MACOSX|(readme|licen[cs]e|copying)(\.\w+)?|.*\.(txt|md|rst|csv|tsv|json|xml|html|pdf|db|ini)",
    re.IGNORECASE,
)
# Raster formats only: Pillow hands PostScript to Ghostscript, which runs it.
_FORMATS = ("PPM", "PNG", "JPEG", "GIF", "BMP", "TIFF", "WEBP")
_EXIF_ORIENTATION = 0x0112


def read_images(folder: Path) -> Named:
    names = list(list_files(folder))
    if not names:
        raise ValueError("the folder holds no images, no 10x matrix.mtx and no Zarr store")
    classes = [name.rpartition("/")[0] for name in names]
    if any(classes) and not all(classes):
        raise ValueError(
            f"in a folder of images, subfolders are classes, but {names[classes.index('')]} is in none; "
            "move it into one or away, or name a single file"
        )
    images = stack_images(folder, names)
    axes = Axis("image", np.array(names)), Axis("y"), Axis("x"), Axis("channel", np.array(["R", "G", "B"]))
    return Named(images, axes[: images.ndim], np.array(classes) if all(classes) else None)


def list_files(folder: str | Path) -> Iterator[str]:
    """The relative paths of what should be images, at any depth, with s2 before s10."""
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: (_natural_order(entry.name), entry.name))
    for entry in entries:
        if not entry.is_dir():
            if not _NOT_IMAGES.fullmatch(entry.name):
                yield entry.name
        elif not entry.name.startswith((".", "__MACOSX")):
            yield from (f"{entry.name}/{name}" for name in list_files(entry.path))


def _natural_order(name: str) -> list[int | str]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name.casefold()))]


def stack_images(folder: Path, names: list[str]) -> np.ndarray:
    """(images, height, width), or (images, height, width, 3) if any is in colour."""
    pillow = require("PIL.Image", "io")
    images: list[np.ndarray] = []
    for name in names:
        try:
            # Given a path, Pillow maps the file, and then scrambles a TIFF that it has to turn upright.
            with open(os.path.join(folder, name), "rb") as file:
                images.append(_pixels(pillow.open(file, formats=_FORMATS)))
        except (OSError, ValueError, SyntaxError, EOFError, pillow.DecompressionBombError) as error:
            cause = "its format is unknown" if isinstance(error, pillow.UnidentifiedImageError) else error
            raise ValueError(f"{name} is not a usable image ({cause}); repair it or move it away") from error
        if _geometry(images[-1]) != _geometry(images[0]):
            found = " but ".join(
                "{} is {} high, {} wide and {}-bit".format(which, *_geometry(pixels))
                for which, pixels in ((names[0], images[0]), (name, images[-1]))
            )
            raise ValueError(f"images must share one size and depth: {found}")
    if any(pixels.ndim == 3 for pixels in images):
        images = [np.broadcast_to(np.atleast_3d(pixels), (*pixels.shape[:2], 3)) for pixels in images]
    return np.stack(images)


def _geometry(pixels: np.ndarray) -> tuple[int, ...]:
    return *pixels.shape[:2], 8 * pixels.itemsize


def _pixels(image: Any) -> np.ndarray:
    # A camera's MPO is a JPEG with a preview attached.
    if image.format != "MPO" and getattr(image, "is_animated", False):
        raise ValueError(f"it has {image.n_frames} frames, where one is expected")
    image.load()
    if ("exif" in image.info or "xmp" in image.info) and image.getexif().get(_EXIF_ORIENTATION, 1) != 1:
        image = require("PIL.ImageOps", "io").exif_transpose(image)
    if image.has_transparency_data and image.convert("RGBA").getextrema()[3][0] < 255:
        raise ValueError("it has transparent pixels, whose brightness depends on the background")
    if image.mode in ("L", "RGB", "F") or image.mode.startswith("I"):
        return np.asarray(image)
    if image.mode in ("1", "LA"):
        return np.asarray(image.convert("L"))
    colour = np.asarray(image.convert("RGBA"))[..., :3]
    grey_palette = image.mode == "P" and (colour == colour[..., :1]).all()
    return colour[..., 0] if grey_palette else colour
