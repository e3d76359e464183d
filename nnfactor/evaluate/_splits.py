"""Random splits of the samples, class by class."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nnfactor.evaluate._labels import checked_labels, class_members


@dataclass(frozen=True)
class PerClassSplit:
    """A scikit-learn `cv`: train on `n_train` random samples of each class, test on the rest."""

    n_train: int
    n_splits: int = 10
    random_state: Any = 0

    def __post_init__(self) -> None:
        _check_counts(n_train=self.n_train, n_splits=self.n_splits)

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield sorted (train, test) indices. `groups` is there for scikit-learn and is not used."""
        classes = class_members(checked_labels("y", y, None if X is None else np.shape(X)[0]))
        _check_class_sizes(classes, self.n_train, f"n_train={self.n_train}")
        rng = np.random.default_rng(self.random_state)
        for _ in range(self.n_splits):
            shuffled = [rng.permutation(members) for members in classes.values()]
            yield _merge([m[: self.n_train] for m in shuffled]), _merge([m[self.n_train :] for m in shuffled])

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits


class VerificationSplit(NamedTuple):
    """Sample indices: to learn from, to set the threshold with, and to measure errors on."""

    train: np.ndarray
    evaluation: np.ndarray
    test: np.ndarray


def verification_split(
    labels: ArrayLike,
    *,
    n_train: int,
    n_evaluation: int,
    evaluation_impostors: int,
    test_impostors: int,
    random_state: Any = 0,
) -> VerificationSplit:
    """Split samples at random in the manner of the XM2VTS protocol.

    `evaluation_impostors` classes go wholly to the evaluation set and `test_impostors` others to the test
    set. Each remaining class is a client, with `n_train` samples for training, `n_evaluation` for
    evaluation and the rest for the test.
    """
    _check_counts(
        n_train=n_train,
        n_evaluation=n_evaluation,
        evaluation_impostors=evaluation_impostors,
        test_impostors=test_impostors,
    )
    classes = class_members(checked_labels("labels", labels))
    n_impostors, n_seen = evaluation_impostors + test_impostors, n_train + n_evaluation
    if len(classes) - n_impostors < 2:
        raise ValueError(
            f"evaluation_impostors + test_impostors = {n_impostors} must leave at least two of the "
            f"{len(classes)} classes as clients"
        )
    _check_class_sizes(classes, n_seen, f"n_train + n_evaluation = {n_seen}")
    rng = np.random.default_rng(random_state)
    shuffled = [rng.permutation(members) for members in classes.values()]
    people = [shuffled[i] for i in rng.permutation(len(shuffled))]
    impostors, clients = people[:n_impostors], people[n_impostors:]
    return VerificationSplit(
        _merge([client[:n_train] for client in clients]),
        _merge([client[n_train:n_seen] for client in clients] + impostors[:evaluation_impostors]),
        _merge([client[n_seen:] for client in clients] + impostors[evaluation_impostors:]),
    )


def _check_counts(**counts: object) -> None:
    for name, count in counts.items():
        if not isinstance(count, Integral) or int(count) < 1:
            raise ValueError(f"{name} must be a whole number, 1 or more, not {count!r}")


def _check_class_sizes(classes: dict[Any, list[int]], taken: int, request: str) -> None:
    label, members = min(classes.items(), key=lambda item: len(item[1]))
    if len(members) <= taken:
        raise ValueError(
            f"{request} leaves class {label!r}, with {len(members)} sample(s), nothing to test on"
        )


def _merge(parts: list[np.ndarray]) -> np.ndarray:
    return np.sort(np.concatenate(parts))
