"""Table entries that are commands. Only `seqchunk pack --allow-commands` comes here."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from seqchunk._util.threads import in_order
from seqchunk.catalog.kinds.files import command_rows
from seqchunk.catalog.kinds.registry import stream_kind
from seqchunk.catalog.opening import Edit
from seqchunk.errors import DataError, show
from seqchunk.manifests.spec import StreamSpec
from seqchunk.manifests.table import Table
from seqchunk.prepared.frames import THREADS


@contextmanager
def running_commands(parent: Path) -> Iterator[Edit]:
    """Yields what runs a table's commands into temporary files under `parent`, and lists those."""
    done: dict[tuple[object, ...], Table] = {}

    def edit(spec: StreamSpec, manifest: Table) -> Table:
        # Only Kaldi's tables hold commands: a manifest's path or a label may end in a bar too.
        if not (stream_kind(spec).holds_files and manifest.may_hold_commands):
            return manifest
        if (key := (spec.paths, spec.root, spec.field, spec.id_field)) not in done:
            done[key] = _run_commands(manifest, spec.root, Path(scratch))
        return done[key]

    with tempfile.TemporaryDirectory(dir=parent) as scratch:
        yield edit


def _run_commands(table: Table, root: str | None, scratch: Path) -> Table:
    if not (rows := command_rows(table)):
        return table
    folder, entries = Path(tempfile.mkdtemp(dir=scratch)), list(table.entries)

    def run(row: int) -> None:
        command, output = table.entries[row][:-1].strip(), folder / f"output-of-command-{row}"
        with open(output, "wb") as file:
            done = subprocess.run(
                command,
                shell=True,
                cwd=root,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.PIPE,
            )
        if done.returncode or not output.stat().st_size:
            how = f"failed with status {done.returncode}" if done.returncode else "wrote nothing"
            said = done.stderr[-500:].decode(errors="replace").strip() or "(no message)"
            raise DataError.of(
                table.fault(row, f"is the command {show(command)}, which {how}: {said}")
            )
        entries[row] = str(output)

    with closing(in_order(run, rows, THREADS)) as finished:
        for _ in tqdm(finished, "running commands", len(rows), leave=False, disable=None):
            pass
    return replace(table, entries=entries)
