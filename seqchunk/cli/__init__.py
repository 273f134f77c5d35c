"""The `seqchunk` command. Each module named after a command has its `execute(arguments)`."""

import importlib
import json
import os
import signal
import sys
from collections.abc import Sequence

from seqchunk.cli.outcome import Outcome
from seqchunk.cli.parser import make_parser
from seqchunk.errors import ConfigError, DataError


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command, and gives its exit status."""
    try:
        arguments = make_parser().parse_args(argv)
        # Imported this late so that --help does not wait for torch.
        outcome: Outcome = importlib.import_module(f"seqchunk.cli.{arguments.command}").execute(
            arguments
        )
        text = json.dumps(outcome.facts) if arguments.json else outcome.text
        # File names need not be valid in the terminal's encoding.
        encoding = sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
        return outcome.status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # Python flushes once more at exit, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (ConfigError, DataError, OSError) as error:
        print(f"seqchunk: {error}", file=sys.stderr)
        return 1
