"""Pictures of a fit. Each function draws on the matplotlib axes given, or on new ones, and returns them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nnfactor import _arguments as arguments
from nnfactor._extras import require
from nnfactor.data.factor import khatri_rao
from nnfactor.data.names import label_text
from nnfactor.result.factorization import Factorization
from nnfactor.result.labelled import find_mode, labels_of, mode_title, top_rows

if TYPE_CHECKING:
    from nnfactor.selection import RankScan

__all__ = ["convergence", "factor", "factors", "gallery", "rank_scan"]

# Users' text must not be read as mathematics or TeX.
_LITERAL = {"parse_math": False, "usetex": False}
_MOST_LINES, _MOST_TICKS, _MOST_PIXELS, _LONGEST_LABEL = 10, 40, 500, 24


def factor(fit: Factorization, mode: int | str, *, kind: str = "auto", ax: Any = None) -> Any:
    """One mode's factor, as "lines" or as a "heatmap" with each component scaled to its peak.

    By default up to ten components along numbers or dates are lines. A heatmap of many named features, such
    as words or genes, shows each component's most distinctive ones.
    """
    mode = find_mode(mode, fit.axes)
    arguments.choice(kind, "kind", ("auto", "lines", "heatmap"))
    values, labels = fit.factors[mode], labels_of(fit.axes[mode], fit.shape[mode])
    positions, title = _positions(labels), mode_title(mode, fit.axes[mode])
    ax = _axes(None, 1, (8, 3))[0] if ax is None else ax
    if kind == "lines" or (kind == "auto" and positions is not None and fit.rank <= _MOST_LINES):
        _lines(ax, values, labels, positions)
    elif positions is None and mode != fit.sample_mode and len(values) > _MOST_TICKS:
        best = top_rows(values, max(_MOST_TICKS // fit.rank, 1), distinctive=True)
        rows = list(dict.fromkeys(best.T.flat))
        _heatmap(ax, _to_peak(values)[rows], labels[rows])
        title += f" (the most distinctive of {len(values)})"
    else:
        _heatmap(ax, _to_peak(values), labels)
    ax.set_xlabel(title, **_LITERAL)
    return ax


def factors(fit: Factorization, *, kind: str = "auto", axes: Any = None) -> np.ndarray:
    """Every mode's `factor`, on one of `axes` each."""
    axes = _axes(axes, len(fit.shape), (8, 2.8))
    for mode, ax in enumerate(axes):
        factor(fit, mode, kind=kind, ax=ax)
    return axes


def gallery(
    fit: Factorization, shape: Sequence[int] | None = None, *, columns: int | None = None, ax: Any = None
) -> Any:
    """The basis images, row by row, each scaled to its peak.

    An image is (height, width) or (height, width, 3): the modes other than the samples', or else `shape`.
    """
    basis = [values.T for mode, values in enumerate(fit.factors) if mode != fit.sample_mode]
    sizes = tuple(values.shape[1] for values in basis)
    shape = sizes if shape is None else tuple(arguments.whole_number(size, "shape") for size in shape)
    if len(shape) < 2 or shape[2:] not in ((), (3,)) or math.prod(shape) != math.prod(sizes):
        raise ValueError(
            f"shape must be (height, width) or (height, width, 3) with {math.prod(sizes)} cells, not {shape}"
        )
    height, width = shape[:2]
    if columns is None:
        columns = min(math.ceil(math.sqrt(1.5 * fit.rank * height / width)), fit.rank)
    rows = math.ceil(fit.rank / arguments.whole_number(columns, "columns"))
    gap = max(max(height, width) // 20, 1)
    mosaic = np.zeros((rows * (height + gap) - gap, columns * (width + gap) - gap, 4), np.float32)
    ax = _axes(None, 1, (8, min(8 * len(mosaic) / mosaic.shape[1], 12)))[0] if ax is None else ax
    for k, image in enumerate(_to_peak(khatri_rao(basis).T).T):
        top, left = k // columns * (height + gap), k % columns * (width + gap)
        tile = mosaic[top : top + height, left : left + width]
        tile[..., :3], tile[..., 3] = image.reshape(height, width, -1), 1
        ax.text(left + width / 30, top + height / 30, k, color="orange", size="small", va="top")
    ax.imshow(mosaic, interpolation="nearest" if mosaic.shape[1] < 400 else "antialiased")
    ax.set_axis_off()
    return ax


def convergence(fit: Factorization, *, ax: Any = None) -> Any:
    """The objective after each sweep. Several fits may be drawn on the same axes."""
    ax = _axes(None, 1, (6, 3.5))[0] if ax is None else ax
    ax.plot(np.arange(1, fit.n_iter + 1), fit.history, marker="." if fit.n_iter < 50 else None)
    ax.set(xlabel="sweep", ylabel="objective")
    ax.locator_params("x", integer=True)
    _log_if_wide(ax)
    return ax


def rank_scan(scan: RankScan, *, axes: Any = None) -> np.ndarray:
    """The losses on the first of two axes and the measures of agreement on the second, against the rank."""
    axes, table = _axes(axes, 2, (6, 3)), scan.table
    losses, agreement = axes
    losses.errorbar(
        table["rank"], table["held_out_loss"], table["held_out_error"], fmt="o-", label="held out"
    )
    losses.plot(table["rank"], table["training_loss"], "o-", label="training")
    _log_if_wide(losses)
    for name, perfect in (("stability", 1), ("cophenetic", 1), ("core_consistency", 100)):
        if name in table:
            # Core consistency has no lower bound, and any value under zero says the same.
            agreement.plot(
                table["rank"], np.maximum(table[name] / perfect, 0), "o-", label=name.replace("_", " ")
            )
    for ax, what in ((losses, "loss per cell"), (agreement, "agreement")):
        ax.axvline(scan.rank, color="grey", linestyle=":", label=f"chosen: {scan.rank}")
        ax.set(xlabel="rank", ylabel=what)
        ax.locator_params("x", integer=True)
        ax.legend(fontsize="small")
    return axes


def _axes(given: Any, count: int, size: tuple[float, float]) -> np.ndarray:
    """`count` axes: those given, or new ones of `size` inches each, one above another."""
    if given is None:
        pyplot = require("matplotlib.pyplot", "plot")
        given = pyplot.subplots(count, figsize=(size[0], size[1] * count), layout="constrained")[1]
    if np.size(given) != count:
        raise ValueError(f"axes must hold {count} matplotlib axes, not {np.size(given)}")
    return np.ravel(given)


def _positions(labels: np.ndarray) -> np.ndarray | None:
    """The labels as places along a line, if they are numbers or dates in order."""
    if labels.dtype.kind in "UO":
        try:
            labels = labels.astype(float)  # A table's names are text, even wavelengths.
        except (TypeError, ValueError):
            return None
    ordered = labels.dtype.kind in "iufM" and any(
        (later > earlier).all() for later, earlier in ((labels[1:], labels[:-1]), (labels[:-1], labels[1:]))
    )
    return labels if ordered else None


def _to_peak(values: np.ndarray) -> np.ndarray:
    peaks = values.max(axis=0)
    return values / np.where(peaks > 0, peaks, 1)


def _lines(ax: Any, values: np.ndarray, labels: np.ndarray, positions: np.ndarray | None) -> None:
    places = np.arange(len(values)) if positions is None else positions
    lines = ax.plot(places, values, linewidth=1, marker="." if len(values) <= _MOST_TICKS else None)
    names = [str(k) for k in range(len(lines))]
    ax.legend(
        lines,
        names,
        title="component",
        fontsize="small",
        loc="upper left",
        bbox_to_anchor=(1, 1.03),
        ncols=math.ceil(len(lines) / 5),
        frameon=False,
    )
    ax.set_ylabel("loading")
    if positions is None:
        _name_ticks(ax, labels)
    elif positions.dtype.kind in "iu":
        ax.locator_params("x", integer=True)


def _heatmap(ax: Any, values: np.ndarray, labels: np.ndarray) -> None:
    # With more entries than pixels, each pixel shows its largest, or lone peaks would vanish.
    starts = np.linspace(0, len(values), min(len(values), _MOST_PIXELS), endpoint=False).astype(int)
    extent = -0.5, len(values) - 0.5, values.shape[1] - 0.5, -0.5
    pooled = np.maximum.reduceat(values, starts).T
    ax.imshow(pooled, extent=extent, aspect="auto", cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    ax.set_ylabel("component")
    ax.locator_params("y", integer=True, min_n_ticks=1)
    _name_ticks(ax, labels)


def _name_ticks(ax: Any, labels: np.ndarray) -> None:
    places = range(0, len(labels), 1 if len(labels) <= _MOST_TICKS else math.ceil(len(labels) / 20))
    texts = [label_text(labels[place]) for place in places]
    texts = [text if len(text) <= _LONGEST_LABEL else f"{text[:12]}…{text[-11:]}" for text in texts]
    crowded = len(texts) * max(map(len, texts)) > 80
    ax.set_xticks(places, texts, rotation=90 * crowded, fontsize="small", **_LITERAL)


def _log_if_wide(ax: Any) -> None:
    low, high = ax.dataLim.intervaly
    ax.set_yscale("log" if 0 < 10 * low < high else "linear")
