"""The result of a fit, and what can be done with it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnfactor import _arguments as arguments
from nnfactor.data.factor import khatri_rao
from nnfactor.data.intake import Input
from nnfactor.data.names import Axis, aligned, separate_names, with_values
from nnfactor.data.prepared import Scale, check_finite, check_negatives, has_negatives
from nnfactor.kernels.threads import limit_threads
from nnfactor.plugin import Divergence
from nnfactor.solve.coefficients import coefficients
from nnfactor.solve.features import LINEAR_METHODS, linear_features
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
    objective: float
    history: np.ndarray
    """The objective after each sweep."""
    converged: bool
    stop_reason: str
    divergence: Divergence
    penalties: tuple[Placement, ...]
    """Each penalty, with the strength that it had, and the modes that it acted on."""
    sample_mode: int
    scale: str
    unit: float
    """The solver saw the data divided by this, and sees new samples so too."""
    zero_floor: float | None
    """What exact zeros count as, if the divergence needs positive data."""
    n_missing: int
    dead_components: tuple[int, ...]
    """The components that ended with no weight to speak of."""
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
        lines = [
            f"Factorization of rank {self.rank}, shape {' x '.join(map(str, self.shape))}, {self.divergence!r}",
            f"loss {self.loss:.6g}" + f", objective {self.objective:.6g}" * bool(self.penalties),
            f"{'converged' if self.converged else 'not converged'} after {self.n_iter} sweeps: {self.stop_reason}",
            *(
                f"{penalty!r} on mode{'s' * (len(modes) > 1)} {', '.join(map(str, modes))}"
                for penalty, modes in self.penalties
            ),
            *[f"{self.n_missing} cells were missing"] * bool(self.n_missing),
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
            found.append(
                f"components {list(self.dead_components)} are dead: the data need a lower rank, or another start"
            )
        return found

    def reconstruct(self, coefficients: Any = None) -> np.ndarray:
        """The model as a dense array: of the training data, or of samples with these `coefficients`."""
        return _expand(self._scaled_factors(coefficients))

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
          weights`. It takes missing cells, and applies no penalty.
        - "correlation": Z'x.
        - "orthogonal": Q'x, where Z = QR.
        - "pinv": the least-squares coefficients, of any sign.
        """
        arguments.choice(method, "method", ("fit", *LINEAR_METHODS))
        given, factors = self._new_data(data, mask, cell_weights)
        with limit_threads(None if n_threads is None else arguments.whole_number(n_threads, "n_threads")):
            if method == "fit":
                return self._coefficients(given, factors)
            storage = given.storage(None, self.rank)
            check_finite(storage.survey)
            if not storage.survey.complete:
                raise ValueError(
                    f'method={method!r} needs every cell, unweighted; method="fit" takes missing cells'
                )
            return linear_features(storage, factors, self.sample_mode, method).astype(given.dtype, copy=False)

    def impute(self, data: Any, *, mask: Any = None) -> Any:
        """A dense copy of the training data, or of new samples, with the model in its missing cells."""
        given, factors = self._new_data(data, mask, None)
        arguments.check_memory(3 * math.prod(given.shape) * given.dtype.itemsize, "the imputed array")
        values, observed = given.dense()
        totals = np.where(observed & (values > 0), values, 0).sum(axis=self._basis_modes, dtype=np.float64)
        if given.shape == self.shape and np.allclose(totals, self.sample_totals, rtol=1e-9, atol=0):
            factors[self.sample_mode] = factors[self.sample_mode] * self.weights
        else:
            with limit_threads(None):
                factors[self.sample_mode] = self._coefficients(given, factors)
        return with_values(data, np.where(observed, values, _expand(factors)).astype(given.dtype, copy=False))

    def split(self, data: Any, groups: Sequence[Sequence[int]]) -> list[np.ndarray]:
        """Share out `data` among groups of components, each cell in proportion to their part of its model.

        `data` has the training data's shape. For audio it is usually the complex spectrogram whose power was
        fitted. If the groups hold each component once, the parts add up to `data`.
        """
        values = np.asarray(separate_names(data)[0])
        if values.shape != self.shape:
            raise ValueError(
                f"split needs data of the fitted shape {self.shape}, not {values.shape}; "
                "for another recording, factorize it with this fit's basis as `fixed`"
            )
        chosen = [self._components(group) for group in groups]
        factors = self._scaled_factors(None)
        total = _expand(factors)
        parts = (_expand([factor[:, group] for factor in factors]) for group in chosen)
        evenly = (np.full_like(total, len(group) / self.rank) for group in chosen)
        return [
            values * np.divide(part, total, out=even, where=total > 0)
            for part, even in zip(parts, evenly, strict=True)
        ]

    @property
    def _basis_modes(self) -> tuple[int, ...]:
        return tuple(mode for mode in range(len(self.factors)) if mode != self.sample_mode)

    def _components(self, group: Any) -> np.ndarray:
        chosen = np.atleast_1d(group)
        if (
            chosen.ndim != 1
            or chosen.dtype.kind not in "iu"
            or not ((chosen >= 0) & (chosen < self.rank)).all()
        ):
            raise ValueError(
                f"each group must list component numbers from 0 to {self.rank - 1}, not {group!r}"
            )
        return np.unique(chosen)

    def _scaled_factors(self, coefficients: Any) -> list[np.ndarray]:
        factors = list(self.factors)
        loadings = (
            factors[self.sample_mode] * self.weights if coefficients is None else np.asarray(coefficients)
        )
        if loadings.ndim != 2 or loadings.shape[1] != self.rank:
            raise ValueError(f"coefficients must have shape (samples, {self.rank}), not {loadings.shape}")
        factors[self.sample_mode] = loadings
        return factors

    def _new_data(self, data: Any, mask: Any, cell_weights: Any) -> tuple[Input, list[np.ndarray]]:
        """Checked new samples, and the factors with their rows in the order of the samples' labels."""
        values, axes = separate_names(data)
        given = Input(values, separate_names(mask)[0], separate_names(cell_weights)[0])
        factors = list(self.factors)
        if axes and len(axes) == len(factors):
            factors = aligned(factors, self.axes, axes, self.sample_mode)
        if len(given.shape) != len(factors) or any(
            given.shape[m] != self.shape[m] for m in self._basis_modes
        ):
            wanted = ", ".join(
                "samples" if mode == self.sample_mode else str(size) for mode, size in enumerate(self.shape)
            )
            raise ValueError(f"the data must have shape ({wanted}), as in the fit, not {given.shape}")
        return given, factors

    def _coefficients(self, given: Input, factors: list[np.ndarray]) -> np.ndarray:
        divergence, basis, found = self.divergence.simplified(), [factors[m] for m in self._basis_modes], []
        checked = False
        for samples in given.samples(divergence, self.sample_mode):
            if not checked and has_negatives(samples.survey, given.dtype):
                check_negatives(given.storage(divergence, self.rank).survey, divergence)
                checked = True
            with np.errstate(all="ignore"):  # A step that overflows is one that the guard rejects.
                found.append(
                    coefficients(samples, basis, divergence, given.dtype, Scale(self.unit, self.zero_floor))
                )
        result = np.concatenate(found)
        if (unobserved := np.isnan(result[:, 0])).any():
            result[unobserved] = self._scaled_factors(None)[self.sample_mode].mean(axis=0)
        return result.astype(given.dtype) if result.max() < np.finfo(given.dtype).max else result


def _expand(factors: Sequence[np.ndarray]) -> np.ndarray:
    shape = tuple(len(factor) for factor in factors)
    arguments.check_memory(
        math.prod(shape) * np.result_type(*factors).itemsize, f"a dense array of shape {shape}"
    )
    cut = min(range(1, len(shape)), key=lambda cut: math.prod(shape[:cut]) + math.prod(shape[cut:]))
    left, right = (khatri_rao([factor.T for factor in group]) for group in (factors[:cut], factors[cut:]))
    return (left.T @ right).reshape(shape)
