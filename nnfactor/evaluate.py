"""Recognition and verification protocols (Zafeiriou 2009; Corsetti and Fokoue 2018)."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import scipy.special
from numpy.typing import ArrayLike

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
        classes = _members(_labels("y", y, None if X is None else np.shape(X)[0]))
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
    classes = _members(_labels("labels", labels))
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


class Scores(NamedTuple):
    """The similarity of each true claim of identity, and of each false one."""

    genuine: np.ndarray
    impostor: np.ndarray

    def error_rates(self, threshold: float) -> tuple[float, float]:
        """The rates of false acceptance and false rejection, when scores from `threshold` up are accepted."""
        return float(np.mean(self.impostor >= threshold)), float(np.mean(self.genuine < threshold))


def verification_scores(
    train_features: ArrayLike,
    train_labels: ArrayLike,
    features: ArrayLike,
    labels: ArrayLike,
    *,
    clients_as_impostors: bool = False,
) -> Scores:
    """Score claims by the cosine between a sample and a client's mean, both less the training mean.

    A client's sample claims its own identity. A sample of a class absent from training claims that of every
    client, and with `clients_as_impostors` so does a client's sample. Features are (samples, features).
    """
    train, probes = _finite("train_features", train_features, 2), _finite("features", features, 2)
    if train.shape[1] != probes.shape[1]:
        raise ValueError(f"features has {probes.shape[1]} columns but train_features has {train.shape[1]}")
    clients = _members(_labels("train_labels", train_labels, len(train)))
    if len(clients) < 2:
        raise ValueError("train_labels must hold at least two classes: one class's mean is the training mean")
    centre = train.mean(axis=0)
    models = np.array([train[members].mean(axis=0) for members in clients.values()])
    cosines = _unit_rows(probes - centre) @ _unit_rows(models - centre).T
    position = {label: i for i, label in enumerate(clients)}
    client = np.array([position.get(label, -1) for label in _labels("labels", labels, len(probes))])
    own = client[:, None] == np.arange(len(clients))
    if not own.any():
        raise ValueError("labels holds none of the classes in train_labels, so no claim is genuine")
    if not clients_as_impostors and client.min() >= 0:
        raise ValueError(
            "every class in labels is also in train_labels, so there are no impostors; "
            "use verification_split, or pass clients_as_impostors=True"
        )
    return Scores(cosines[own], cosines[~own] if clients_as_impostors else cosines[client < 0].ravel())


class EqualError(NamedTuple):
    rate: float
    threshold: float


def equal_error_rate(genuine: ArrayLike, impostor: ArrayLike) -> EqualError:
    """The rate at which false acceptances equal false rejections, for scores where higher means more alike.

    The rate is interpolated along the ROC curve. The threshold is the one that brings the two rates closest,
    placed midway between neighbouring scores.
    """
    true, false = np.sort(_finite("genuine", genuine, 1)), np.sort(_finite("impostor", impostor, 1))
    levels = np.union1d(true, false)
    levels = np.append(levels, np.nextafter(levels[-1], np.inf))
    rejected = np.searchsorted(true, levels) / len(true)
    gap = rejected - (len(false) - np.searchsorted(false, levels)) / len(false)  # rises from -1 to 1
    best = int(np.abs(gap).argmin())
    below = levels[max(best - 1, 0)]
    middle = below / 2 + levels[best] / 2
    return EqualError(float(np.interp(0, gap, rejected)), float(middle if middle > below else levels[best]))


class Verification(NamedTuple):
    """The threshold and equal error rate of the evaluation set, then the test set's errors."""

    threshold: float
    evaluation_eer: float
    false_accept: float
    false_reject: float
    half_total_error: float
    test_eer: float


def verify(features: ArrayLike, labels: ArrayLike, split: VerificationSplit) -> Verification:
    """Set the threshold at the evaluation set's equal error rate, and measure the test set's errors at it.

    `features` has a row for every sample, from an extractor that was fitted on `split.train` alone.
    """
    rows = _finite("features", features, 2)
    classes = np.fromiter(_labels("labels", labels, len(rows)), object)
    train, *others = ((rows[part], classes[part]) for part in split)
    evaluation, test = (verification_scores(*train, *part) for part in others)
    rate, threshold = equal_error_rate(*evaluation)
    accept, reject = test.error_rates(threshold)
    return Verification(threshold, rate, accept, reject, (accept + reject) / 2, equal_error_rate(*test).rate)


class McNemar(NamedTuple):
    """The two-sided p-value, and how many samples each classifier alone got right."""

    pvalue: float
    only_first: int
    only_second: int


def mcnemar(labels: ArrayLike, first: ArrayLike, second: ArrayLike, *, exact: bool = True) -> McNemar:
    """Test whether two classifiers' predictions for the same samples differ in accuracy.

    The test is the exact binomial one or, with `exact=False`, chi-squared with a continuity correction.
    """
    truth = _labels("labels", labels)
    right_first, right_second = (
        np.array([a == b for a, b in zip(truth, _labels(name, predicted, len(truth)), strict=True)])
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


def _check_counts(**counts: object) -> None:
    for name, count in counts.items():
        if not isinstance(count, Integral) or int(count) < 1:
            raise ValueError(f"{name} must be a whole number, 1 or more, not {count!r}")


def _labels(name: str, labels: Any, length: int | None = None) -> list[Any]:
    if labels is None or getattr(labels, "ndim", 1) != 1 or len(labels) == 0:
        found = None if labels is None else f"shape {np.shape(labels)}"
        raise ValueError(f"{name} must be a sequence with one class for each sample, not {found}")
    if length is not None and len(labels) != length:
        raise ValueError(f"{name} has {len(labels)} entries for {length} samples")
    values = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    if any(isinstance(value, float | np.floating) and np.isnan(value) for value in values):
        raise ValueError(f"{name} holds NaN; leave out the samples that have no class")
    return values


def _members(labels: list[Any]) -> dict[Any, list[int]]:
    """The samples of each class, in order of appearance, so that renaming classes changes no split."""
    members: dict[Any, list[int]] = {}
    for sample, label in enumerate(labels):
        members.setdefault(label, []).append(sample)
    return members


def _check_class_sizes(classes: dict[Any, list[int]], taken: int, request: str) -> None:
    label, members = min(classes.items(), key=lambda item: len(item[1]))
    if len(members) <= taken:
        raise ValueError(
            f"{request} leaves class {label!r}, with {len(members)} sample(s), nothing to test on"
        )


def _merge(parts: list[np.ndarray]) -> np.ndarray:
    return np.sort(np.concatenate(parts))


def _finite(name: str, values: ArrayLike, ndim: int) -> np.ndarray:
    array = np.asarray(values, dtype=np.float64)
    if array.ndim != ndim or array.size == 0:
        raise ValueError(f"{name} must be a nonempty {ndim}-D array, not one of shape {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, but holds NaN or infinity")
    return array


def _unit_rows(rows: np.ndarray) -> np.ndarray:
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(norms > 0, norms, 1)
