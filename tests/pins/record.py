"""Records the pins anew, after a change that is meant to alter some results.

    python -m tests.pins.record                          # all cases
    python -m tests.pins.record 'balance/*' conf/speaker # those that match

Run it from the repository's root. It prints the cases that changed, and leaves the lines of the
others as they are. Pins whose case no longer exists are dropped.
"""

import logging
import os
import sys
import tempfile
from fnmatch import fnmatchcase
from pathlib import Path

from tests.pins import pinning
from tests.pins.cases import CASES
from tests.pins.kinds import Site


def matching(patterns):
    """Gives the names of the cases that the patterns match, or of all cases without any."""
    names = []
    for pattern in patterns or ["*"]:
        found = [name for name in CASES if fnmatchcase(name, pattern)]
        if not found:
            sys.exit(f"no case matches {pattern!r}")
        names += found
    return names


def record(patterns):
    try:
        recorded = pinning.load()
    except (FileNotFoundError, AssertionError):
        if patterns:
            raise
        recorded = {}
    pins = {name: pin for name, pin in recorded.items() if name in CASES}
    with tempfile.TemporaryDirectory() as root:
        os.environ["XDG_CACHE_HOME"] = root
        site = Site(Path(root))
        for name in matching(patterns):
            pin = CASES[name].pin(site)
            if name not in pins or pinning.differences(pins[name], pin):
                print("changed:" if name in pins else "new:", name)
                pins[name] = pin
    pinning.save(pins)


if __name__ == "__main__":
    logging.getLogger("seqchunk").setLevel(logging.ERROR)
    record(sys.argv[1:])
