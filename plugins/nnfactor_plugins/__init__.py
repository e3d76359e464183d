"""The divergences and penalties that come with nnfactor. They register as any third party's do."""

from collections.abc import Callable

from nnfactor.plugin import Divergence, Penalty, hookimpl
from nnfactor_plugins.alpha import Alpha
from nnfactor_plugins.beta import IS, KL, Beta, LeastSquares
from nnfactor_plugins.bregman import Bregman
from nnfactor_plugins.fisher import Fisher
from nnfactor_plugins.norms import L1, Frobenius
from nnfactor_plugins.reverse import ReverseBeta, ReverseIS, ReverseKL
from nnfactor_plugins.toeplitz import Smooth, Toeplitz
from nnfactor_plugins.zellner import Zellner

__all__ = [
    "IS",
    "KL",
    "L1",
    "Alpha",
    "Beta",
    "Bregman",
    "Fisher",
    "Frobenius",
    "LeastSquares",
    "ReverseBeta",
    "ReverseIS",
    "ReverseKL",
    "Smooth",
    "Toeplitz",
    "Zellner",
]


@hookimpl
def nnfactor_divergences() -> dict[str, Callable[..., Divergence]]:
    return {
        "frobenius": LeastSquares,
        "kl": KL,
        "kullback-leibler": KL,
        "is": IS,
        "itakura-saito": IS,
        "beta": Beta,
        "alpha": Alpha,
        "reverse-kl": ReverseKL,
        "reverse-is": ReverseIS,
        "reverse-beta": ReverseBeta,
        "bregman": Bregman,
    }


@hookimpl
def nnfactor_penalties() -> dict[str, Callable[..., Penalty]]:
    return {
        "fisher": Fisher,
        "frobenius": Frobenius,
        "l1": L1,
        "smooth": Smooth,
        "toeplitz": Toeplitz,
        "zellner": Zellner,
    }
