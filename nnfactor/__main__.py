"""`python -m nnfactor` is the command `nnfactor`."""

import sys

from nnfactor.cli import program

if __name__ == "__main__":
    sys.exit(program())
