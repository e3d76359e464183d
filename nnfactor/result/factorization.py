"""The result of a fit, and what can be done with it."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnfactor import _arguments as arguments
from nnfactor.data.names import Axis
from nnfactor.plugin import Divergence
from nnfactor.result import labelled, model, saving, transform
from nnfactor.solve.penalties import Placement


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Factorization:
    """data ~ the sum over k of weights[k] times the outer product of every factors[mode][:, k].

    It unpacks as `weights, factors`, which is a TensorLy CP tensor.
    """

    weights: np.ndarray
    factors: list[np.ndarray]
    """One (size, rank) array for each mode."""
    loss: float
    """The divergence summed over the observed cells, in the data's units."""
    cell_loss: float
    """The loss over the observed cells' total weight: their mean loss."""
    objective: float
    history: np.ndarray
    """The objective after each sweep."""
    converged: bool
    stop_reason: str
    divergence: Divergence
    penalties: tuple[Placement, ...]
    """Each penalty, with the strength that it had, and the modes that it acted on."""
    shrinkage: float
    """The strength with which the factors' rows were drawn towards their mean, or 0."""
    plain: bool
    """Whether the call ruled shrinkage out, so that new samples get none either."""
    thin: dict[int, np.ndarray]
    """For each mode that has any, the slices with so few cells that their rows alone were shrunk."""
    sample_mode: int
    scale: str
    unit: float
    """The solver saw the data divided by this, and sees new samples so too."""
    zero_floor: float | None
    """What exact zeros count as, if the divergence needs positive data."""
    n_missing: int
    dead_components: tuple[int, ...]
    """The components that ended with no weight to speak of, in the whole or in any slice."""
    unobserved: dict[int, np.ndarray]
    """For each mode that has any, the slices in which every cell was missing."""
    sample_totals: np.ndarray
    """The sum of each training sample, by which `impute` knows the training data."""
    axes: tuple[Axis, ...]
    stability: np.ndarray | None = None
    """After several starts, how well each component recurs among them, from 0 to 1."""

    @property
    def rank(self) -> int:
        return len(self.weights)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(factor) for factor in self.factors)

    @property
    def n_iter(self) -> int:
        return len(self.history)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.weights, self.factors))

    def __repr__(self) -> str:
        shape, verdict = " x ".join(map(str, self.shape)), "converged" if self.converged else "not converged"
        penalised = bool(self.penalties or self.shrinkage)
        lines = [
            f"Factorization of rank {self.rank}, shape {shape}, {self.divergence!r}",
            f"loss {self.loss:.6g}" + f", objective {self.objective:.6g}" * penalised,
            f"{verdict} after {self.n_iter} sweeps: {self.stop_reason}",
            *(
                f"{penalty!r} on mode{'s' * (len(modes) > 1)} {', '.join(map(str, modes))}"
                for penalty, modes in self.penalties
            ),
            *[f"{self.n_missing} cells were missing"] * bool(self.n_missing),
            *[f"shrinkage={self.shrinkage:g} drew rows towards their mean"] * bool(self.shrinkage),
            *(
                f"mode {mode} has {len(slices)} slices with few cells, the first at index {slices[0]}: "
                "their rows were drawn towards the mean"
                for mode, slices in self.thin.items()
            ),
        ]
        if self.stability is not None:
            shown = " ".join(f"{value:.2f}" for value in self.stability[:10]) + " ..." * (self.rank > 10)
            lines.append(f"stability across starts: {shown} (least {self.stability.min():.2f})")
        return "\n  ".join([*lines, *self.findings()])

    def findings(self) -> list[str]:
        """What a user should know before trusting the factors."""
        found = [
            f"mode {mode} has {len(slices)} slices with every cell missing, the first at index {slices[0]}: "
            "the data do not determine their rows of the factor"
            for mode, slices in self.unobserved.items()
        ]
        if self.dead_components:
            cause = (
                "the shrinkage switched them off, as the observed cells do not support them"
                if self.shrinkage
                else "the data need a lower rank, or another start"
            )
            found.append(f"components {list(self.dead_components)} are dead: {cause}")
        return found

    def reconstruct(self, coefficients: Any = None) -> np.ndarray:
        """The model as a dense array: of the training data, or of samples with these `coefficients`."""
        return model.reconstruct(self, coefficients)

    def transform(
        self,
        data: Any,
        method: str = "fit",
        *,
        mask: Any = None,
        cell_weights: Any = None,
        n_threads: int | None = None,
    ) -> np.ndarray:
        """The (samples, rank) features of new data, laid out as the training data were.

        With Z the basis (the outer products of the other modes' columns), `method` is one of

        - "fit": the nonnegative coefficients that minimise the divergence, like `factors[sample_mode] *
          weights`. It takes missing cells, and applies no penalty but the shrinkage, to samples that lack
          cells: the fit's own, or a mild one if they have very few.
        - "correlation": Z'x.
        - "orthogonal": Q'x, where Z = QR.
        - "pinv": the least-squares coefficients, of any sign.
        """
        return transform.transform(self, data, method, mask, cell_weights, n_threads)

    def impute(self, data: Any, *, mask: Any = None) -> Any:
        """A dense copy of the training data, or of new samples, with the model in its missing cells."""
        return model.impute(self, data, mask)

    def split(self, data: Any, groups: Sequence[Sequence[int]]) -> list[Any]:
        """Share out `data` among groups of components, each cell in proportion to their part of its model.

        `data` has the training data's shape. For audio it is usually the complex spectrogram whose power was
        fitted. If the groups hold each component once, the parts add up to `data`.
        """
        return model.split(self, data, groups)

    def frame(self, mode: int | str) -> Any:
        """The factor of a mode, given by number or name, as a DataFrame with the data's labels."""
        mode = labelled.find_mode(mode, self.axes)
        return labelled.frame(self.factors[mode], self.axes[mode])

    def top(self, mode: int | str, n: int = 10, *, distinctive: bool = False) -> Any:
        """A DataFrame with a column for each component: the labels of its `n` largest entries along `mode`.

        `distinctive` ranks by p log(p / the mean p of all components) instead, where p is a column that sums
        to one. That passes over what is large in every component, such as "the" or a housekeeping gene.
        """
        mode = labelled.find_mode(mode, self.axes)
        rows = labelled.top_rows(self.factors[mode], arguments.whole_number(n, "n"), distinctive)
        return labelled.label_frame(rows, self.axes[mode])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit to exactly `path`, replacing any file there at once, for `nnfactor.load`."""
        saving.write_fit(path, self)


def load(path: str | os.PathLike[str], *, divergence: str | Divergence | None = None) -> Factorization:
    """Open a fit that `save` wrote. Nothing in the file is run or imported.

    `divergence` stands in for the saved one where that cannot be rebuilt, such as a `Bregman` of your own
    functions. Only `transform(method="fit")` and `impute` may need it.
    """
    fit = Factorization(**saving.read_fields(path))
    return fit if divergence is None else replace(fit, divergence=arguments.divergence(divergence))
