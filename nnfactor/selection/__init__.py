"""Choosing the rank by the loss on held-out cells."""

from nnfactor.selection.scan import RankScan, select_rank

__all__ = ["RankScan", "select_rank"]
