"""Sparse text formats: 10x Genomics folders and FROSTT tensors."""

import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import scipy.sparse

from nnfactor.data.names import Axis, Named
from nnfactor.io._common import choose, open_text, unnamed
from nnfactor.io._market import read_matrix_market


def find_10x_matrices(folder: Path) -> list[Path]:
    return [
        path
        for end in ("", ".gz")
        for path in sorted(folder.glob(f"*matrix.mtx{end}"))
        if path.name[0] != "."
    ]


def read_10x(folder: Path, key: str | None = None) -> Named:
    """Cells x genes, from a folder in Cell Ranger's version 2 or 3 layout."""
    matrices = find_10x_matrices(folder)
    prefixes = {path.name.removesuffix(".gz")[: -len("matrix.mtx")] for path in matrices}
    if len(prefixes) > 1:
        names = ", ".join(path.name for path in matrices)
        raise ValueError(f"it holds several matrices ({names}); give each sample a folder of its own")
    prefix = prefixes.pop()  # GEO puts the sample's accession before each name
    cells = [row[0] for row in _rows(folder, f"{prefix}barcodes.tsv")]
    features = _rows(folder, f"{prefix}features.tsv", f"{prefix}genes.tsv")
    genes, wanted = np.array(_gene_names(features)), _of_type(features, key)
    counts = read_matrix_market(matrices[0]).values
    if counts.shape != (len(genes), len(cells)):
        raise ValueError(
            f"{matrices[0].name} has shape {counts.shape}, "
            f"but the files beside it name {len(genes)} genes and {len(cells)} cells"
        )
    if not wanted.all():
        counts, genes = scipy.sparse.csr_array(counts)[wanted].tocoo(), genes[wanted]
    return Named(counts.T, (Axis("cell", np.array(cells)), Axis("gene", genes)))


def _of_type(features: list[list[str]], key: str | None) -> np.ndarray:
    """Which features to keep. Antibodies' counts can outweigh the genes', so a mix must be asked for."""
    types = [row[2] if len(row) > 2 else "Gene Expression" for row in features]
    found = list(dict.fromkeys(types))
    if key == "all" or (key is None and len(found) < 2):
        return np.ones(len(types), bool)
    return np.array(types) == choose([*found, "all"], key)


def _rows(folder: Path, *names: str) -> list[list[str]]:
    for path in (folder / f"{name}{end}" for name in names for end in ("", ".gz")):
        if path.exists():
            with open_text(path) as text:
                return [line.split("\t") for line in text.read().splitlines() if line]
    raise ValueError(f"a 10x folder needs {' or '.join(names)}, gzipped or not")


def _gene_names(features: list[list[str]]) -> list[str]:
    """Symbols, with the gene's identifier added where two share one."""
    symbols = [row[1] if len(row) > 1 else row[0] for row in features]
    uses = Counter(symbols)
    return [
        symbol if uses[symbol] == 1 else f"{symbol} ({row[0]})"
        for symbol, row in zip(symbols, features, strict=True)
    ]


def read_frostt(path: Path) -> Named:
    layout = "each line must hold whole-number indices that start at 1 and then a value, separated by spaces"
    with open_text(path) as text:
        first = next(filter(None, (line.partition("#")[0].split() for line in text)), [])
    if len(first) < 2:
        raise ValueError(f"{layout}, but the first is {' '.join(first)!r}")
    line = np.dtype([("index", np.int64, (len(first) - 1,)), ("value", np.float64)])
    try:
        # Older NumPy only warns as it reads the index 1.5 as 1.
        with warnings.catch_warnings(action="error", category=DeprecationWarning):
            cells = np.loadtxt(path, dtype=line, ndmin=1, encoding="utf-8-sig")
    except ValueError as error:
        raise ValueError(f"{layout}: {str(error).partition(';')[0]}") from error
    indices = tuple(index - 1 for index in cells["index"].T)
    if (lowest := min(index.min() for index in indices)) < 0:
        raise ValueError(f"{layout}, but it has the index {lowest + 1}")
    shape = tuple(int(index.max()) + 1 for index in indices)
    return unnamed(scipy.sparse.coo_array((cells["value"].copy(), indices), shape=shape))
