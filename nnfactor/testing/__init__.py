"""The conformance test for the authors of plugins."""

from nnfactor.testing.check import check_plugin

__all__ = ["check_plugin"]
