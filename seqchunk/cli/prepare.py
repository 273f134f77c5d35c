"""`seqchunk pack` and `seqchunk index`, whose work is done in seqchunk/prepared."""

from argparse import Namespace
from pathlib import Path

from seqchunk.cli.command import Outcome, parse_scope
from seqchunk.errors import counted, show_bytes
from seqchunk.prepared.index import WorkFolder, help_rank_0, write_index
from seqchunk.prepared.output import RECIPE_FILE, resolved
from seqchunk.prepared.pack import write_pack


def pack(arguments: Namespace) -> Outcome:
    scope = parse_scope(arguments)
    out = resolved(arguments.out)
    count = write_pack(scope, out, arguments.overwrite, arguments.allow_commands)
    return _written("packed", count, arguments.out)


def index(arguments: Namespace) -> Outcome:
    out = resolved(arguments.out)
    work = WorkFolder(out, arguments.overwrite)
    scope = parse_scope(arguments)
    if work.rank == 0:
        count = write_index(scope, out, arguments.overwrite, work)
        return _written("indexed", count, arguments.out)
    help_rank_0(scope, work)
    text = f"rank {work.rank} scanned {counted(work.blocks_made, 'block')}; rank 0 writes the index"
    return Outcome(text, {"pieces": work.blocks_made})  # scripts rely on this key


def _written(verb: str, sequence_count: int, out: str) -> Outcome:
    recipe = str(Path(out, RECIPE_FILE))
    size = sum(path.stat().st_size for path in resolved(out).rglob("*") if path.is_file())
    sequences = counted(sequence_count, "sequence")
    text = f"{verb} {sequences} into {show_bytes(size)}; their recipe is {recipe}"
    return Outcome(text, {"recipe": recipe, "sequences": sequence_count, "bytes": size})
