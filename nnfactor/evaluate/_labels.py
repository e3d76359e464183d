"""The classes of the samples, as every protocol takes them."""

from typing import Any

from nnfactor.data.names import listed_classes


def checked_labels(name: str, labels: Any, length: int | None = None) -> list[Any]:
    if labels is None or not (listed := listed_classes(labels, name)):
        raise ValueError(f"{name} must be a sequence with one class for each sample, but none was given")
    if length is not None and len(listed) != length:
        raise ValueError(f"{name} has {len(listed)} entries for {length} samples")
    return listed


def class_members(labels: list[Any]) -> dict[Any, list[int]]:
    """The samples of each class, in order of appearance, so that renaming classes changes no split."""
    members: dict[Any, list[int]] = {}
    for sample, label in enumerate(labels):
        members.setdefault(label, []).append(sample)
    return members
