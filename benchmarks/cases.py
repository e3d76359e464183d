"""The real jobs that most sections measure, each with its target ratio in a race."""

from typing import NamedTuple

from benchmarks import inputs
from benchmarks.inputs import Task


class Case(NamedTuple):
    name: str
    data: str
    rank: int
    beta: float
    dtype: str
    target: int

    def task(self, quick: bool) -> Task:
        return inputs.task(self.data, self.rank, self.beta, self.dtype, quick)


CASES = [
    Case("is-spectrogram-32", "spectrogram", 16, 0, "float32", 20),
    Case("is-spectrogram-64", "spectrogram", 16, 0, "float64", 20),
    Case("kl-orl-32", "orl", 25, 1, "float32", 12),
    Case("kl-orl-64", "orl", 25, 1, "float64", 12),
    Case("beta0.5-spectrogram-32", "spectrogram", 16, 0.5, "float32", 12),
    Case("beta0.5-spectrogram-64", "spectrogram", 16, 0.5, "float64", 12),
    Case("frobenius-orl", "orl", 25, 2, "float64", 8),
    Case("frobenius-sparse-newsgroups", "log-newsgroups", 20, 2, "float64", 10),
    Case("kl-sparse-newsgroups", "newsgroups", 20, 1, "float64", 30),
    Case("kl-sparse-pbmc", "pbmc", 10, 1, "float64", 30),
    Case("frobenius-cp-orl", "orl3", 25, 2, "float64", 20),
    Case("frobenius-cp-pines", "pines", 16, 2, "float64", 20),
    Case("kl-cp-orl", "orl3", 25, 1, "float64", 100),
    Case("kl-cp-pines", "pines", 16, 1, "float64", 100),
    Case("kl-cp-sparse-flights3", "flights3", 10, 1, "float64", 50),
]
