"""McNemar's test of two classifiers."""

from typing import NamedTuple

import numpy as np
import scipy.special
from numpy.typing import ArrayLike

from nnfactor.evaluate._labels import checked_labels


class McNemar(NamedTuple):
    """The two-sided p-value, and how many samples each classifier alone got right."""

    pvalue: float
    only_first: int
    only_second: int


def mcnemar(labels: ArrayLike, first: ArrayLike, second: ArrayLike, *, exact: bool = True) -> McNemar:
    """Test whether two classifiers' predictions for the same samples differ in accuracy.

    The test is the exact binomial one or, with `exact=False`, chi-squared with a continuity correction.
    """
    truth = checked_labels("labels", labels)
    right_first, right_second = (
        np.array([a == b for a, b in zip(truth, checked_labels(name, predicted, len(truth)), strict=True)])
        for name, predicted in (("first", first), ("second", second))
    )
    wins, losses = int(np.sum(right_first & ~right_second)), int(np.sum(right_second & ~right_first))
    if wins == losses:
        pvalue = 1.0
    elif exact:
        pvalue = min(1.0, 2 * scipy.special.bdtr(min(wins, losses), wins + losses, 0.5))
    else:
        pvalue = scipy.special.chdtrc(1, (abs(wins - losses) - 1) ** 2 / (wins + losses))
    return McNemar(float(pvalue), wins, losses)
