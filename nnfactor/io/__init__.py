"""Reading arrays from users' files, and writing tables that are safe to open in a spreadsheet."""

from nnfactor.data.names import Axis, Named
from nnfactor.io._read import read
from nnfactor.io._write import write_table

__all__ = ["Axis", "Named", "read", "write_table"]
