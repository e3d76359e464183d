"""Finds the installed plugins on first use, and turns names into objects."""

import difflib
import functools
import inspect
import warnings
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Any, Literal, NamedTuple

import pluggy

from nnfactor.plugin import hooks
from nnfactor.plugin.contract import Divergence, Penalty

Kind = Literal["divergences", "penalties"]
KINDS: tuple[Kind, ...] = ("divergences", "penalties")
_SINGULAR = {"divergences": "divergence", "penalties": "penalty"}


class Entry(NamedTuple):
    """One registered name, what it builds and the module that registered it."""

    name: str
    factory: Callable[..., Any]
    provider: str


@functools.cache
def manager() -> pluggy.PluginManager:
    """The plugin manager, with every installed plugin that loads."""
    plugins = pluggy.PluginManager(hooks.GROUP)
    plugins.add_hookspecs(hooks)
    # pluggy's own loader stops at the first failure and drops clashing entry points without a word.
    for entry_point in entry_points(group=hooks.GROUP):
        try:
            module = entry_point.load()
            if not plugins.is_registered(module):
                plugins.register(module, entry_point.value)
            for hook in plugins.get_hookcallers(module) or ():
                if not hook.has_spec():
                    raise ValueError(f"there is no hook named {hook.name}")
        except Exception as error:
            _warn_of(entry_point.value, error)
    return plugins


def entries(kind: Kind, only: str | None = None) -> list[Entry]:
    """Everything registered as `kind`, or all that has one name."""
    found = []
    for hook in getattr(manager().hook, f"nnfactor_{kind}").get_hookimpls():
        try:
            named = ((_plain(name), make) for name, make in hook.function().items())
            found += [Entry(name, make, hook.plugin_name) for name, make in named if only in (None, name)]
        except Exception as error:
            _warn_of(hook.plugin_name, error)
    return found


def available() -> dict[str, list[str]]:
    """The names of the plugins found, under "divergences" and "penalties"."""
    return {kind: sorted({entry.name for entry in entries(kind)}) for kind in KINDS}


def divergence(name: str, /, **parameters: Any) -> Divergence:
    """Build a divergence by name, such as `divergence("beta", beta=0.5)`."""
    return _build("divergences", name, parameters)


def penalty(name: str, /, **parameters: Any) -> Penalty:
    """Build a penalty by name, such as `penalty("toeplitz", rho=0.3)`."""
    return _build("penalties", name, parameters)


def _build(kind: Kind, name: str, parameters: dict[str, Any]) -> Any:
    wanted, what = _plain(name), _SINGULAR[kind]
    if not (matches := entries(kind, wanted)):
        names = available()[kind]
        hint = "".join(f" Did you mean {near!r}?" for near in difflib.get_close_matches(wanted, names, n=1))
        raise ValueError(f"unknown {what} {name!r}.{hint} The known ones are {', '.join(names)}")
    if len({entry.factory for entry in matches}) > 1:
        providers = " and ".join(sorted(entry.provider for entry in matches))
        raise ValueError(f"{providers} each register a {what} {name!r}; pass the object that you mean")
    factory = matches[0].factory
    try:
        return factory(**parameters)
    except TypeError as error:
        accepted = ", ".join(inspect.signature(factory).parameters) or "no parameters"
        raise TypeError(f"cannot build the {what} {name!r}, which takes {accepted}: {error}") from None


@functools.lru_cache
def _plain(name: str) -> str:
    return name.lower().replace("_", "-")


def _warn_of(provider: str, error: Exception) -> None:
    warnings.warn(f"the nnfactor plugin {provider} failed to load: {error!r}", stacklevel=2)
