"""Scores for claims of identity, and their error rates."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nnfactor.evaluate._labels import checked_labels, class_members
from nnfactor.evaluate._splits import VerificationSplit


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
    clients = class_members(checked_labels("train_labels", train_labels, len(train)))
    if len(clients) < 2:
        raise ValueError("train_labels must hold at least two classes: one class's mean is the training mean")
    centre = train.mean(axis=0)
    models = np.array([train[members].mean(axis=0) for members in clients.values()])
    cosines = _unit_rows(probes - centre) @ _unit_rows(models - centre).T
    position = {label: i for i, label in enumerate(clients)}
    client = np.array([position.get(label, -1) for label in checked_labels("labels", labels, len(probes))])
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
    classes = np.fromiter(checked_labels("labels", labels, len(rows)), object)
    train, *others = ((rows[part], classes[part]) for part in split)
    evaluation, test = (verification_scores(*train, *part) for part in others)
    rate, threshold = equal_error_rate(*evaluation)
    accept, reject = test.error_rates(threshold)
    return Verification(threshold, rate, accept, reject, (accept + reject) / 2, equal_error_rate(*test).rate)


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
