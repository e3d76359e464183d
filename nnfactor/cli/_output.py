"""What the command writes, and its care not to replace what is there."""

import importlib.util
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from nnfactor import plot
from nnfactor.data.names import Axis, label_text
from nnfactor.io._write import write_matrix
from nnfactor.result.factorization import Factorization
from nnfactor.result.labelled import labels_of, mode_title, top_rows
from nnfactor.selection import RankScan

FIT = "fit.npz"
_RESULT = re.compile(r"fit\.npz|summary\.txt|(components|ranks|mode\d+)\.csv|(factors|basis|ranks)\.png")
_TOP_LABELS, _TOP_COMPONENTS = 6, 20


def printable(text: str) -> str:
    """Names from a file must not act as a terminal's control codes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def say(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def claim(folder: Path, replaced: Sequence[Path], overwrite: bool, sources: Iterable[Path] = ()) -> None:
    """Raise, before any work is done, unless results can go in `folder` in place of the files `replaced`."""
    for source in sources:
        if source.exists() and any(path.exists() and path.samefile(source) for path in replaced):
            raise ValueError(f"the results would replace the input {source}; choose another -o")
    if replaced and not overwrite:
        raise FileExistsError(f"{replaced[0]} exists; choose another -o, or pass --overwrite")
    for path in replaced:
        if path.is_dir():
            raise IsADirectoryError(f"{path} is a folder, where a file is to be written; choose another -o")
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise OSError(
            f"cannot write results in {nearest}, as it is no folder or is read-only; choose another -o"
        )


def claim_file(path: Path, overwrite: bool, sources: Iterable[Path] = ()) -> None:
    claim(path.parent, [path] if os.path.lexists(path) else [], overwrite, sources)


def results_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*") if _RESULT.fullmatch(path.name))


def write_results(folder: Path, fit: Factorization, scan: RankScan | None, text: str) -> None:
    """The fit comes first, so that no later failure loses it. An earlier run's results do not linger."""
    folder.mkdir(parents=True, exist_ok=True)
    fit.save(folder / FIT)
    for path in results_in(folder):
        if path.name != FIT:
            path.unlink()
    (folder / "summary.txt").write_text(f"{text}\n", encoding="utf-8")
    for mode, (factor, axis) in enumerate(zip(fit.factors, fit.axes, strict=True)):
        with open_csv(folder / f"mode{mode}.csv") as file:
            write_factor(file, factor, mode, axis)
    components = {"component": np.arange(fit.rank), "weight": fit.weights, "stability": fit.stability}
    _write_columns(folder / "components.csv", {k: v for k, v in components.items() if v is not None})
    if scan is not None:
        _write_columns(folder / "ranks.csv", scan.table)


def open_csv(path: Path) -> IO[str]:
    return path.open("w", encoding="utf-8", errors="backslashreplace", newline="")


def write_factor(file: IO[str], values: np.ndarray, mode: int, axis: Axis) -> None:
    header = [mode_title(mode, axis), *(f"component {k}" for k in range(values.shape[1]))]
    write_matrix(file, header, [label_text(label) for label in labels_of(axis, len(values))], values)


def _write_columns(path: Path, columns: dict[str, np.ndarray]) -> None:
    names, *others = columns.values()
    with open_csv(path) as file:
        write_matrix(file, list(columns), list(map(str, names)), np.column_stack(others))


def summary(fit: Factorization) -> str:
    """The fit's own summary, and each component's most distinctive features where these have names."""
    lines = [repr(fit)]
    for mode, (factor, axis) in enumerate(zip(fit.factors, fit.axes, strict=True)):
        if mode != fit.sample_mode and axis.labels is not None:
            lines.append(printable(f"most distinctive along {mode_title(mode, axis)}:"))
            best = top_rows(factor, min(_TOP_LABELS, max(len(factor) // 2, 1)), distinctive=True)
            for k, rows in enumerate(best.T[:_TOP_COMPONENTS]):
                lines.append(printable(f"  {k}: {', '.join(map(label_text, axis.labels[rows]))}"))
            lines += ["  ..."] * (fit.rank > _TOP_COMPONENTS)
    return "\n".join(lines)


def can_draw() -> bool:
    """Whether matplotlib is there. If not, the user is told how to get it."""
    found = importlib.util.find_spec("matplotlib") is not None
    if not found:
        say("Pictures need matplotlib, which comes with nnfactor's 'plot' extra.")
    return found


def write_pictures(
    folder: Path, fit: Factorization, scan: RankScan | None, image_shape: tuple[int, ...] | None
) -> None:
    if image_shape and fit.sample_mode == 0:
        draw(folder / "basis.png", 1, 6, lambda ax: plot.gallery(fit, image_shape, ax=ax))
    else:
        draw(folder / "factors.png", len(fit.shape), 3.2, lambda axes: plot.factors(fit, axes=axes))
    if scan is not None:
        draw(folder / "ranks.png", 2, 3, lambda axes: plot.rank_scan(scan, axes=axes))


def draw(path: Path, count: int, height: float, paint: Callable[[Any], object]) -> None:
    """Save what `paint` draws on `count` axes. Without pyplot, this is quicker and needs no display."""
    from matplotlib.figure import Figure

    figure = Figure((8, height * count), layout="constrained")
    paint(figure.subplots(count))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # One for each character that the font lacks.
        figure.savefig(path, format=None if path.suffix else "png")
