"""`seqchunk pack`: a recipe's data decoded once, with a recipe that gives the same batches."""

from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from seqchunk.cli.choosing import Part
from seqchunk.cli.outcome import Outcome
from seqchunk.prepared.shards import write_stream
from seqchunk.prepared.shell import running_commands
from seqchunk.prepared.storing import Writer, write_folder


def execute(arguments: Namespace) -> Outcome:
    def write_part(part: Part, folder: Path, place: str) -> tuple[dict[str, Any], int]:
        allowed = arguments.allow_commands
        with running_commands(folder.parent) if allowed else nullcontext() as edit:
            return Writer(folder, write_stream, "packed").write(part, place, edit)

    return write_folder(arguments, write_part, "packed")
