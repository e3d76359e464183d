"""`nnfactor demo`: the parts of the Swimmer images, found without being told of them."""

import itertools
import os
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from nnfactor import plot
from nnfactor.cli import _output as output
from nnfactor.datasets import swimmer, swimmer_parts
from nnfactor.fit.factorize import factorize
from nnfactor.plugin.registry import penalty
from nnfactor.result.factorization import Factorization

PICTURE = Path("swimmer.png")
_RECOVERED = 0.99
_STARTS = 20


def demo(args: Namespace) -> None:
    """Factorize generated images of a swimmer, and show the parts that are found."""
    if args.output is not None:
        output.claim_file(args.output, args.overwrite)
    images, parts = swimmer(), swimmer_parts()
    output.say(
        f"Factorizing {len(images)} images of a swimmer: a torso, and four limbs with four positions each."
    )
    output.say("The first run compiles the kernels, which takes a few seconds.\n")
    fit = fit_swimmer(images, len(parts))
    similarity = likeness(parts.reshape(len(parts), -1), fit.factors[1].T)
    output.say(f"{fit!r}\n\n{_as_text(fit.factors[1].T.reshape(parts.shape), images.max(axis=0))}\n")
    output.say(
        f"Recovered {(similarity > _RECOVERED).sum()} of the {len(parts)} true parts "
        f"(cosine similarity above {_RECOVERED}; the least is {similarity.min():.4f})."
    )
    if output.can_draw():
        path = args.output or (PICTURE if args.overwrite else _free_name())
        path.parent.mkdir(parents=True, exist_ok=True)
        output.draw(path, 1, 3.4, lambda ax: _paint(ax, images, fit))
        output.say(f"wrote {path}")


def fit_swimmer(images: np.ndarray, rank: int, seed: int = 0) -> Factorization:
    """The torso is in every image, so exact fits abound that share it out among the limbs.

    L1 picks the one with the fewest pixels. It is raw because an auto penalty fades as the loss nears zero.
    """
    sparse = penalty("l1", strength=0.1)
    pixels = images.reshape(len(images), -1)
    return factorize(
        pixels, rank, penalty=sparse, scale="raw", init="random", n_init=_STARTS, tol=1e-3, random_state=seed
    )


def likeness(parts: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Each part's cosine similarity to the nearest of those `found`."""
    norms = np.outer(np.linalg.norm(parts, axis=1), np.linalg.norm(found, axis=1))
    return (parts @ found.T / np.where(norms > 0, norms, 1)).max(axis=1)


def _as_text(found: np.ndarray, ever_lit: np.ndarray) -> str:
    """Nine parts abreast, over the outline of all poses, cropped, with 2 x 2 pixels to a character."""
    levels = np.maximum(ever_lit, 2 * (found > 0.1 * found.max(axis=(1, 2), keepdims=True)))
    levels = levels[:, ever_lit.any(axis=1)][:, :, ever_lit.any(axis=0)]
    count, height, width = levels.shape
    tiles = np.array([" ", ".", "#"])[levels.reshape(count, height // 2, 2, width // 2, 2).max(axis=(2, 4))]
    bands = (tiles[first : first + 9].swapaxes(0, 1) for first in range(0, count, 9))
    return "\n\n".join("\n".join("|".join(map("".join, line)) for line in band) for band in bands)


def _free_name() -> Path:
    numbered = (PICTURE.with_stem(f"{PICTURE.stem}-{number}") for number in itertools.count(2))
    return next(path for path in itertools.chain([PICTURE], numbered) if not os.path.lexists(path))


def _paint(ax: Any, images: np.ndarray, fit: Factorization) -> None:
    ax.set_axis_off()
    some = images[np.random.default_rng(0).choice(len(images), 9, replace=False)]
    above, below = ax.inset_axes((0, 0.66, 1, 0.28)), ax.inset_axes((0, 0, 1, 0.56))
    gaps = np.pad(some.astype(float), ((0, 0), (0, 0), (0, 1)), constant_values=np.nan)
    above.imshow(np.hstack(list(gaps))[:, :-1], cmap="gray", interpolation="nearest")
    above.set_axis_off()
    above.set_title(f"{len(some)} of the {len(images)} images")
    plot.gallery(fit, images.shape[1:], columns=len(some), ax=below)
    below.set_title(f"The {fit.rank} components found")
