"""`NTF`, the scikit-learn transformer."""

import contextlib
import inspect
import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from nnfactor import _arguments as arguments
from nnfactor._extras import require
from nnfactor.data.checks import is_lazy, is_sparse
from nnfactor.data.names import Named, listed_classes, separate_names
from nnfactor.fit.factorize import MAX_ITER, TOL, factorize
from nnfactor.plugin import parameters
from nnfactor.result.transform import TRANSFORM_METHODS

require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin  # noqa: E402
from sklearn.utils.validation import check_array, check_is_fitted, validate_data  # noqa: E402

__all__ = ["NTF"]


class NTF(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Nonnegative factorization of (samples, features) matrices, or stacks such as (samples, height, width).

    Parameters
    ----------
    n_components : int, optional
        The rank. By default the number of samples or of cells in a sample, whichever is less.
    features : "fit", "correlation", "orthogonal" or "pinv"
        What `transform` returns; see `Factorization.transform`. Only "fit" takes missing (NaN) cells.
    divergence, penalty
        As for `factorize`. Their own parameters can be set as `divergence__beta` or `penalty__rho`, and
        those in a list or {mode: ...} as `penalty__0__rho`.
    shrinkage, init, solver, scale, max_iter, tol, n_init, random_state, n_threads, progress
        As for `factorize`.

    Attributes
    ----------
    factorization_ : Factorization
    components_ : array of shape (n_components, *the shape of a sample)
    n_components_, n_iter_ : int
    reconstruction_err_ : float
        sqrt(2 * loss), as in scikit-learn's NMF: under least squares, the norm of the residual.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        features: str = "fit",
        divergence: Any = "frobenius",
        penalty: Any = None,
        shrinkage: float | str = "auto",
        init: Any = "auto",
        solver: str = "auto",
        scale: str = "auto",
        max_iter: int = MAX_ITER,
        tol: float = TOL,
        n_init: int = 1,
        random_state: Any = 0,
        n_threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.features = features
        self.divergence = divergence
        self.penalty = penalty
        self.shrinkage = shrinkage
        self.init = init
        self.solver = solver
        self.scale = scale
        self.max_iter = max_iter
        self.tol = tol
        self.n_init = n_init
        self.random_state = random_state
        self.n_threads = n_threads
        self.progress = progress

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the basis. Classes in `y` go to a supervised penalty such as "fisher"."""
        arguments.choice(self.features, "features", TRANSFORM_METHODS)
        options = {name: getattr(self, name) for name in _FIT_OPTIONS}
        samples, rank = self._checked(X, reset=True), self.n_components
        if rank is None:
            shape = samples.values.shape if isinstance(samples, Named) else samples.shape
            rank = min(shape[0], math.prod(shape[1:]))
        if isinstance(self.random_state, np.random.RandomState):
            options["random_state"] = self.random_state.randint(2**31 - 1)
        labels = None if self.penalty is None else _classes(y)
        with _in_sklearn_terms():
            fit = factorize(samples, arguments.whole_number(rank, "n_components"), labels=labels, **options)
        self.factorization_, self.n_components_, self.n_iter_ = fit, fit.rank, fit.n_iter
        self.reconstruction_err_ = math.sqrt(2 * fit.loss)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The (samples, n_components) features. Training samples are treated as new ones are."""
        check_is_fitted(self, "factorization_")
        with _in_sklearn_terms():
            samples = self._checked(X, reset=False)
            return self.factorization_.transform(samples, self.features, n_threads=self.n_threads)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """The samples, in their original shape, that the basis gives for these features."""
        check_is_fitted(self, "factorization_")
        features = check_array(X, dtype=(np.float64, np.float32))
        if features.shape[1] != self.n_components_:
            raise ValueError(
                f"X has {features.shape[1]} columns, but the fit has {self.n_components_} features"
            )
        fit = self.factorization_
        if self.features in ("fit", "pinv"):
            return fit.reconstruct(features)
        of_components = fit.transform(fit.reconstruct(np.eye(fit.rank)), self.features)
        coefficients = np.linalg.lstsq(of_components.T, features.T, rcond=1e-12)[0].T
        return fit.reconstruct(coefficients).astype(features.dtype, copy=False)

    @property
    def components_(self) -> np.ndarray:
        """Formed on request, since a tensor's basis can be far larger than its factors."""
        check_is_fitted(self, "factorization_")
        fit = self.factorization_
        if len(fit.factors) == 2:
            return fit.factors[1].T
        return fit.reconstruct(np.eye(fit.rank, dtype=fit.factors[1].dtype))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """With `deep`, the parameters of the divergence and the penalties too."""
        params = super().get_params(deep=False)
        for kind in parameters.BUILDERS if deep else ():
            params.update(parameters.nested_parameters(kind, params[kind], kind))
        return params

    def set_params(self, **params: Any) -> Self:
        """Plugins are immutable, so a key such as `penalty__rho` puts a changed copy in place."""
        groups = parameters.grouped(params)
        super().set_params(**{key: value for key, value in params.items() if "__" not in key})
        for kind, changes in groups.items():
            if kind not in parameters.BUILDERS:
                raise ValueError(f"Invalid parameter {kind!r}: only divergence and penalty have their own")
            setattr(self, kind, parameters.changed(kind, getattr(self, kind), changes))
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = tags.input_tags.sparse = tags.input_tags.three_d_array = True
        tags.input_tags.allow_nan = self.features == "fit"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _checked(self, X: Any, reset: bool) -> Any:
        """`X` after scikit-learn's checks, with the names, mask or storage that its conversion would drop."""
        values, axes = separate_names(X)
        if not (is_sparse(values) or is_lazy(values) or np.ma.isMaskedArray(values)):
            if not _passes_as_it_is(values):
                values = check_array(values, allow_nd=True, ensure_all_finite=False, estimator=self)
            if self.features != "fit" and values.dtype.kind == "f" and np.isnan(values.min()):
                raise ValueError(f'X holds NaN, which features={self.features!r} cannot take; use "fit"')
        validate_data(self, values if isinstance(X, Named) else X, reset=reset, skip_check_array=True)
        return values if axes is None else Named(values, axes)


_FIT_OPTIONS = inspect.signature(NTF).parameters.keys() & inspect.signature(factorize).parameters.keys()


def _passes_as_it_is(values: Any) -> bool:
    """Whether `check_array` would only return it, which takes as long as to transform a few samples."""
    return type(values) is np.ndarray and values.dtype.kind in "fiu" and values.ndim > 1 and values.size > 0


def _classes(y: Any) -> list[Any] | None:
    """`y` if it holds one class per sample. A pipeline passes the targets of a regression too."""
    targets = np.asanyarray(y, object)  # This keeps a mask, and a NaN among text.
    try:
        listed = listed_classes(targets[:, 0] if targets.shape[1:] == (1,) else targets, "y")
    except (TypeError, ValueError):
        return None
    return None if any(isinstance(each, float | np.floating) and each % 1 for each in listed) else listed


@contextlib.contextmanager
def _in_sklearn_terms() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if "negative cells" in str(error):  # scikit-learn's checks require these opening words.
            raise ValueError(f"Negative values in data passed to NTF: {error}") from None
        if "needs `labels`" in str(error):
            error.add_note("NTF takes them from y, which must hold one class for each sample, none missing.")
        raise
