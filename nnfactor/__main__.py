"""`python -m nnfactor` is the command `nnfactor`."""

import sys

from nnfactor.cli import main

if __name__ == "__main__":
    sys.exit(main())
