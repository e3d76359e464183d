"""The images of the experiments, and what is done to them before any method sees them."""

from pathlib import Path

import numpy as np
import scipy.ndimage
import scipy.signal
import scipy.stats

from nnfactor import datasets, io
from nnfactor.datasets import Faces
from nnfactor.evaluate import PerClassSplit

N_TRAIN = {"ORL": 5, "Yale": 6}
"""Training images per person in the 2018 paper."""
EXPRESSIONS = ("happy", "sad", "sleepy", "surprised", "wink")
_FACE = 128, 96
# No Yale face starts above this row, where hair can pass for one. Below it, where the first person's starts:
_TOP, _FIRST_FACE = 60, (28, 127)


def original(name: str, folder: Path | None) -> Faces:
    """ORL or Yale, from the folder's .npz file, from its images or from a download."""
    if folder is None or not (packed := folder / f"{name.lower()}.npz").exists():
        return {"ORL": datasets.orl, "Yale": datasets.yale}[name](folder)
    with np.load(packed) as arrays:
        if name == "ORL":
            return Faces(arrays["images"], arrays["labels"])
        return Faces(arrays["images"], arrays["subject"], arrays["condition"])


def reduced(name: str, folder: Path | None) -> Faces:
    """Every fourth pixel, on a scale of 0 to 1: the 2018 paper's 28 x 23 for ORL and 61 x 80 for Yale."""
    faces = original(name, folder)
    return Faces(faces.images[:, 1::4, 1::4] / np.float32(255), faces.labels, faces.conditions)


def splits(name: str, faces: Faces, count: int, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """(train, test) indices of the 2018 paper's sizes."""
    return list(PerClassSplit(N_TRAIN[name], count, seed).split(faces.images, faces.labels))


def flat(images: np.ndarray) -> np.ndarray:
    return images.reshape(len(images), -1)


def equalised(images: np.ndarray) -> np.ndarray:
    """Histogram equalisation: each pixel becomes the share of its image that is no brighter."""
    ranks = scipy.stats.rankdata(flat(images), "max", axis=1)
    return (ranks / ranks.shape[1]).reshape(images.shape).astype(np.float32)


def blurred_root(images: np.ndarray) -> np.ndarray:
    """The square root, which evens out lighting, under a Gaussian of 0.8 pixels."""
    return scipy.ndimage.gaussian_filter(np.sqrt(images), 0.8, axes=(1, 2))


def edge_maps(images: np.ndarray) -> np.ndarray:
    """(images, height / 3, width / 3, 8): the root of the rise in brightness in eight directions, pooled."""
    down, right = np.gradient(images[..., None], axis=(1, 2))
    angles = np.arange(8, dtype=np.float32) * np.pi / 4
    rises = np.sqrt(np.maximum(down * np.sin(angles) + right * np.cos(angles), 0))
    return np.ascontiguousarray(scipy.ndimage.gaussian_filter(rises, 2.5, axes=(1, 2))[:, ::3, ::3])


def from_folder(folder: Path) -> tuple[Faces, np.ndarray]:
    """Grey images on a scale of 0 to 1, labelled by subfolder, and each file's name without its extension."""
    found = io.read(folder)
    if found.classes is None:
        raise ValueError(f"{folder} must hold a subfolder of images for each class")
    images = found.values.mean(axis=3) if found.values.ndim == 4 else found.values
    names = np.array([Path(name).stem for name in found.axes[0].labels])
    return Faces((images / images.max()).astype(np.float32), found.classes), names


def differences(faces: Faces, people: np.ndarray) -> tuple[Faces, np.ndarray]:
    """(1 + expression - the same person's "neutral" image) / 2, and the person in each."""
    resting = faces.labels == "neutral"
    neutral = dict(zip(people[resting].tolist(), faces.images[resting], strict=True))
    if lacking := sorted(set(people.tolist()) - set(neutral)):
        raise ValueError(f"the subfolder 'neutral' has no image named {lacking[0]!r}")
    changes = faces.images[~resting] - np.array([neutral[person] for person in people[~resting].tolist()])
    return Faces((1 + changes) / 2, faces.labels[~resting]), people[~resting]


def yale_expressions(folder: Path | None) -> tuple[Faces, np.ndarray]:
    """Yale's neutral and expressive faces, cut out in register and reduced to 32 x 24, and their people.

    The heads move between shots, so unaligned differences show little but that movement.
    """
    yale = original("Yale", folder)
    kept = np.isin(yale.conditions, (*EXPRESSIONS, "normal"))
    images, people = yale.images[kept, _TOP:] / np.float32(255), yale.labels[kept]
    labels = np.where(yale.conditions[kept] == "normal", "neutral", yale.conditions[kept])
    edges = np.array([scipy.ndimage.gaussian_laplace(image, 3) for image in images])
    neutral = edges[labels == "neutral"]
    templates = [neutral[0][_window(_FIRST_FACE)]]
    for _ in range(3):
        mean_face = np.mean(templates, axis=0)
        templates = [each[_match(each, mean_face)] for each in neutral]
    own = dict(zip(people[labels == "neutral"], templates, strict=True))
    cut = np.array([a[_match(e, own[person])] for a, e, person in zip(images, edges, people, strict=True)])
    return Faces(cut.reshape(len(cut), 32, 4, 24, 4).mean(axis=(2, 4)), labels), people


def _match(image: np.ndarray, template: np.ndarray) -> tuple[slice, ...]:
    overlap = scipy.signal.correlate(image, template, "valid", method="fft")
    return _window(np.unravel_index(overlap.argmax(), overlap.shape))


def _window(corner: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(slice(start, start + size) for start, size in zip(corner, _FACE, strict=True))
