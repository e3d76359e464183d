"""Everything that the author of a divergence or a penalty imports."""

from nnfactor.plugin.compiled import jit
from nnfactor.plugin.contract import (
    Degrees,
    Divergence,
    Domain,
    Evaluate,
    Mode,
    Penalty,
    Terms,
    check_number,
    quadratic_form,
)
from nnfactor.plugin.elementary import exp, log, power
from nnfactor.plugin.hooks import hookimpl

__all__ = [
    "Degrees",
    "Divergence",
    "Domain",
    "Evaluate",
    "Mode",
    "Penalty",
    "Terms",
    "check_number",
    "exp",
    "hookimpl",
    "jit",
    "log",
    "power",
    "quadratic_form",
]
