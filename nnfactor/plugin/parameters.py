"""Reads and changes the parameters of plugins by nested keys, such as `penalty__0__rho`."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from nnfactor.plugin import registry

BUILDERS = {"divergence": registry.divergence, "penalty": registry.penalty}


def nested_parameters(kind: str, value: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    """The keys and values inside a plugin, a name's plugin or a collection of them."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError, TypeError):  # A name that builds nothing is for `fit` to refuse.
            value = BUILDERS[kind](value)
    members = _members(value)
    for key, inner in (_fields(value) if members is None else members).items():
        yield f"{prefix}__{key}", inner
        if members is not None:
            yield from nested_parameters(kind, inner, f"{prefix}__{key}")


def grouped(params: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """{"a__b": 1} as {"a": {"b": 1}}, without the plain keys."""
    groups: dict[str, dict[str, Any]] = {}
    for key, value in params.items():
        outer, nested, inner = key.partition("__")
        if nested:
            groups.setdefault(outer, {})[inner] = value
    return groups


def changed(kind: str, value: Any, changes: Mapping[str, Any]) -> Any:
    """A copy of a plugin, of a name's plugin or of a collection of them, with `changes`."""
    if isinstance(value, str):
        try:
            value = BUILDERS[kind](value)
        except TypeError:  # It has parameters without defaults, such as beta.
            return BUILDERS[kind](value, **changes)
    members = _members(value)
    known = {str(key): key for key in (_fields(value) if members is None else members)}
    for key in changes:
        if (key if members is None else key.partition("__")[0]) not in known:
            offered = ", ".join(name for name, _ in nested_parameters(kind, value, kind)) or "none"
            raise ValueError(f"Invalid parameter {key!r} for {kind}={value!r}, which has {offered}")
    if members is None:
        return dataclasses.replace(value, **changes)
    members.update({known[key]: new for key, new in changes.items() if key in known})
    for key, inner in grouped(changes).items():
        members[known[key]] = changed(kind, members[known[key]], inner)
    return members if isinstance(value, Mapping) else list(members.values())


def _members(value: Any) -> dict[Any, Any] | None:
    """A list of plugins by position, or a dictionary of them by mode."""
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return dict(value) if isinstance(value, Mapping) else None


def _fields(plugin: Any) -> dict[str, Any]:
    fields = dataclasses.fields(plugin) if dataclasses.is_dataclass(plugin) else ()
    return {field.name: getattr(plugin, field.name, None) for field in fields if field.init}
