"""`seqchunk pack` and `seqchunk index`, whose work is done in seqchunk/prepared."""

from argparse import Namespace
from pathlib import Path

from seqchunk.cli.command import Outcome, parse_scope
from seqchunk.errors import counted, show_bytes
from seqchunk.prepared.index import Helped, write_index
from seqchunk.prepared.output import RECIPE_FILE, Written, resolved
from seqchunk.prepared.pack import write_pack


def pack(arguments: Namespace) -> Outcome:
    scope = parse_scope(arguments)
    out = resolved(arguments.out)
    written = write_pack(scope, out, arguments.overwrite, arguments.allow_commands)
    return _outcome("packed", written, arguments.out)


def index(arguments: Namespace) -> Outcome:
    result = write_index(parse_scope(arguments), resolved(arguments.out), arguments.overwrite)
    if isinstance(result, Helped):
        scanned = counted(result.blocks, "piece")
        text = f"rank {result.rank} scanned {scanned}; rank 0 writes the index"
        return Outcome(text, {"pieces": result.blocks})
    return _outcome("indexed", result, arguments.out)


def _outcome(verb: str, written: Written, out: str) -> Outcome:
    recipe = str(Path(out, RECIPE_FILE))
    sequences = counted(written.sequences, "sequence")
    text = f"{verb} {sequences} into {show_bytes(written.bytes)}; their recipe is {recipe}"
    return Outcome(text, {"recipe": recipe, "sequences": written.sequences, "bytes": written.bytes})
