"""The two hooks. They only register classes by name; the objects do the work."""

from collections.abc import Callable, Mapping

import pluggy

from nnfactor.plugin.contract import Divergence, Penalty

GROUP = "nnfactor"
hookspec = pluggy.HookspecMarker(GROUP)
hookimpl = pluggy.HookimplMarker(GROUP)


@hookspec
def nnfactor_divergences() -> Mapping[str, Callable[..., Divergence]]:
    """Return {name: class} for the divergences that this plugin adds."""
    raise NotImplementedError


@hookspec
def nnfactor_penalties() -> Mapping[str, Callable[..., Penalty]]:
    """Return {name: class} for the penalties that this plugin adds."""
    raise NotImplementedError
