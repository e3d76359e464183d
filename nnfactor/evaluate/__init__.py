"""Recognition and verification protocols (Zafeiriou 2009; Corsetti and Fokoue 2018)."""

from nnfactor.evaluate._mcnemar import McNemar, mcnemar
from nnfactor.evaluate._splits import PerClassSplit, VerificationSplit, verification_split
from nnfactor.evaluate._verification import (
    EqualError,
    Scores,
    Verification,
    equal_error_rate,
    verification_scores,
    verify,
)

__all__ = [
    "EqualError",
    "McNemar",
    "PerClassSplit",
    "Scores",
    "Verification",
    "VerificationSplit",
    "equal_error_rate",
    "mcnemar",
    "verification_scores",
    "verification_split",
    "verify",
]
