"""Writes a pack: a recipe's data decoded once, with a recipe that gives the same batches."""

import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from seqchunk._util.threads import Walker
from seqchunk.catalog.kinds.files import command_rows
from seqchunk.catalog.kinds.registry import stream_kind
from seqchunk.catalog.opening import Hooks
from seqchunk.errors import DataError, show
from seqchunk.manifests.manifest import Manifest
from seqchunk.manifests.spec import StreamSpec
from seqchunk.prepared.format import PACKED
from seqchunk.prepared.output import (
    GroupWriter,
    RecipeScope,
    SplitGroup,
    StoredGroup,
    Written,
    write_output,
)
from seqchunk.prepared.writing import add_frames

_STDERR_BYTES_SHOWN = 500


def write_pack(
    scope: RecipeScope, out: Path, overwrite: bool = False, allow_commands: bool = False
) -> Written:
    """Decodes a recipe's data into the folder `out`.

    Args:
        scope: The recipe, or one of its splits.
        out: The absolute path of a new or empty folder.
        overwrite: Whether an earlier pack or index at `out` is replaced.
        allow_commands: Whether table entries that end in `|` are run with the shell.
    """

    def store_group(group: SplitGroup, folder: Path, subfolder: str) -> StoredGroup:
        writer = GroupWriter(folder, PACKED, add_frames, strict=True)
        if not allow_commands:
            return writer.write(group, subfolder, Hooks())
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            runner = _CommandRunner(Path(scratch))
            return writer.write(group, subfolder, Hooks(edit=runner.edit))

    return write_output(scope, out, overwrite, store_group)


class _CommandRunner:
    """Runs the commands in a manifest into files under `scratch`, which then stand in their place.

    This is the only code that runs anything that a table says.
    """

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        # Streams may share a table, whose commands then run once.
        self._edited: dict[tuple[object, ...], Manifest] = {}

    def edit(self, spec: StreamSpec, manifest: Manifest) -> Manifest:
        # Only Kaldi's tables hold commands: another table's path or a label may end in a bar too.
        if not stream_kind(spec).holds_files or not manifest.may_hold_commands:
            return manifest
        key = (spec.paths, spec.root, spec.field, spec.id_field)
        if key not in self._edited:
            self._edited[key] = self._run_all(manifest, spec.root)
        return self._edited[key]

    def _run_all(self, manifest: Manifest, root: str | None) -> Manifest:
        rows = command_rows(manifest)
        if not rows:
            return manifest
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        entries = list(manifest.entries)

        def run(row: int) -> None:
            output = folder / f"output-of-command-{row}"
            _run_command(manifest, row, root, output)
            entries[row] = str(output)

        # With an iterator, few commands are started after one that fails.
        Walker("running commands", len(rows), "command").map(run, iter(rows))
        return replace(manifest, entries=entries)


def _run_command(manifest: Manifest, row: int, root: str | None, output: Path) -> None:
    command = manifest.entries[row].removesuffix("|").strip()
    with open(output, "wb") as file:
        process = subprocess.run(
            command,
            shell=True,
            cwd=root,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=subprocess.PIPE,
        )
    if process.returncode:
        failure = f"failed with status {process.returncode}"
    elif not output.stat().st_size:
        failure = "wrote nothing"
    else:
        return
    message = process.stderr[-_STDERR_BYTES_SHOWN:].decode(errors="replace").strip()
    what = f"is the command {show(command)}, which {failure}: {message or '(no message)'}"
    raise DataError.of(manifest.fault(row, what))
