"""Runs the command for `python -m seqchunk`."""

import sys

from seqchunk.cli import main

if __name__ == "__main__":
    sys.exit(main())
