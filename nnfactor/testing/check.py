"""`check_plugin`: runs the checks for a plugin's kind, and names the plugin in what they raise."""

from collections.abc import Sequence

import numpy as np

from nnfactor.plugin import Divergence, Penalty
from nnfactor.testing.divergences import check_divergence
from nnfactor.testing.penalties import check_penalty


def check_plugin(
    plugin: Divergence | Penalty,
    *,
    size: int = 12,
    dtypes: Sequence[str] = ("float64", "float32"),
    random_state: int = 0,
) -> None:
    """Raise an AssertionError that names the first promise of the contract that `plugin` breaks.

    It compares the gradient with finite differences, tries the bound of `degrees` at random points, tests
    each declaration, and fits a small matrix and a small tensor with both solvers.

    Parameters
    ----------
    plugin : Divergence or Penalty
        An object, with the parameters to be tested.
    size : int
        The size of the mode that a penalty is bound to, for one that suits only one size.
    dtypes : sequence of str
        The precisions of the fits. A divergence is compiled for each.
    random_state : int
        The seed of the random points.
    """
    __tracebackhide__ = True
    if not isinstance(plugin, Divergence | Penalty):
        raise TypeError(
            f"check_plugin takes a Divergence or Penalty object, such as Beta(0.5), not {plugin!r}"
        )
    rng = np.random.default_rng(random_state)
    try:
        with np.errstate(all="ignore"):
            if isinstance(plugin, Divergence):
                check_divergence(plugin, size, dtypes, rng)
            else:
                check_penalty(plugin, size, dtypes, rng)
    except AssertionError as error:
        raise AssertionError(f"{type(plugin).__name__}: {error}") from None
    except Exception as error:
        raise AssertionError(f"{type(plugin).__name__}: it raised {error!r}") from error
