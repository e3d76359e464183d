"""The Bregman divergence of a user's own convex generator (Zafeiriou 2009, section II)."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from nnfactor.plugin import Divergence, Domain

Scalar = Callable[[float], float]
# Stands in for x = 0, where generators such as x log x have a limit but no value.
_NEAR_ZERO = 1e-30


@dataclass(frozen=True)
class Bregman(Divergence):
    """d(x, y) = phi(x) - phi(y) - phi'(y) (x - y), or with `reverse` d(y, x).

    `phi` and its first two derivatives are plain scalar functions that Numba can compile. The data are
    fitted in their own units, and the solver's guard keeps the descent.
    """

    phi: Scalar
    dphi: Scalar
    d2phi: Scalar
    reverse: bool = False
    parameters = ()

    def __post_init__(self) -> None:
        for name in ("phi", "dphi", "d2phi"):
            if not callable(getattr(self, name)):
                raise TypeError(f"Bregman's {name} must be a function, not {getattr(self, name)!r}")

    def __repr__(self) -> str:
        return f"Bregman({getattr(self.phi, '__name__', self.phi)}{', reverse=True' * self.reverse})"

    @property
    def domain(self) -> Domain:
        """Zeros are legal if the divergence has a limit there."""
        has_limit = math.isclose(self.value(0.0, 1.0), self.value(1e-20, 1.0), rel_tol=0.01)
        return "nonnegative" if has_limit else "positive"

    @property
    def value(self) -> Callable[..., float]:
        phi, dphi = self.phi, self.dphi

        def forward(x: float, y: float) -> float:
            return phi(max(x, _NEAR_ZERO)) - phi(y) - dphi(y) * (x - y)

        def reverse(x: float, y: float) -> float:
            return forward(y, max(x, _NEAR_ZERO))

        return reverse if self.reverse else forward

    @property
    def terms(self) -> Callable[..., tuple[float, float]]:
        dphi, d2phi = self.dphi, self.d2phi

        def forward(x: float, y: float) -> tuple[float, float]:
            return d2phi(y) * x, d2phi(y) * y

        def reverse(x: float, y: float) -> tuple[float, float]:
            # The paper's dphi(x) / dphi(y) fails where dphi changes sign. This has the same fixed points.
            slope, curvature = dphi(y) - dphi(max(x, _NEAR_ZERO)), d2phi(y) * y
            return curvature + max(-slope, 0.0), curvature + max(slope, 0.0)

        return reverse if self.reverse else forward
