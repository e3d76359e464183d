"""Plugins in a saved fit: a registered name and plain parameters, so that a file can name no code."""

import inspect
from dataclasses import dataclass
from typing import Any, NoReturn

from nnfactor.plugin import Divergence, Mode, Penalty, registry
from nnfactor.result.saved_values import decode, encode


@dataclass(frozen=True, repr=False)
class _Absent:
    """Stands for a plugin that could not be rebuilt. It shows, and is saved again, as the original."""

    record: dict[str, Any]
    reason: str

    def __repr__(self) -> str:
        return str(self.record["text"])


class AbsentDivergence(_Absent, Divergence):
    def _explain(self) -> NoReturn:
        raise ValueError(
            f"this needs the saved fit's divergence, {self!r}, but {self.reason}; "
            "install its plugin, or pass the object as nnfactor.load(path, divergence=...)"
        )

    value = terms = property(_explain)
    simplified = _explain


class AbsentPenalty(_Absent, Penalty):
    def bind(self, mode: Mode) -> NoReturn:
        raise ValueError(f"this needs the saved fit's penalty, {self!r}, but {self.reason}; build it anew")


def describe(kind: registry.Kind, plugin: Divergence | Penalty) -> dict[str, Any]:
    if isinstance(plugin, _Absent):
        return plugin.record
    names = [entry.name for entry in registry.entries(kind) if entry.factory is type(plugin)]
    try:
        parameters = {
            name: encode(getattr(plugin, name)) for name in inspect.signature(type(plugin)).parameters
        }
    except (AttributeError, TypeError):
        parameters = None
    name = names[0] if names else None
    return {"name": name, "class": type(plugin).__name__, "parameters": parameters, "text": repr(plugin)}


def rebuild(kind: registry.Kind, record: dict[str, Any]) -> Any:
    build = registry.divergence if kind == "divergences" else registry.penalty
    # "text" is read too, so that a record without it is refused on loading, and not when it is shown.
    name, wanted, parameters, _ = (record[key] for key in ("name", "class", "parameters", "text"))
    if name is None:
        reason = "it was not a registered plugin"
    elif parameters is None:
        reason = "it was made from functions or other objects that a file does not hold"
    elif name not in registry.available()[kind]:
        reason = f"no installed plugin provides {name!r}"
    else:
        try:
            plugin = build(name, **{key: decode(value) for key, value in parameters.items()})
            if type(plugin).__name__ == wanted:
                return plugin
            reason = f"{name!r} now names another class, {type(plugin).__name__}"
        except Exception as error:  # A plugin that has changed must not lock the user out of the factors.
            reason = f"it could not be rebuilt ({error})"
    return (AbsentDivergence if kind == "divergences" else AbsentPenalty)(record, reason)
