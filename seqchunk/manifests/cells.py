"""Parquet columns that hold whole files, and what their row groups cost."""

from collections.abc import Sequence
from typing import Any

from seqchunk.manifests.records import Parquet, Records
from seqchunk.sources.formats.parquet import KEPT_BYTES, column_chunks

# Of Parquet's own decoding on one thread, with its usual compression.
_BYTES_A_SECOND = 10**9
_HARMLESS_ROWS, _HARMLESS_BYTES = 4, 2**20


def cell_entries(files: Sequence[Records], column: str) -> list[str | None]:
    """For each row, the entry that `InCells` reads, or None if the cell is empty."""
    return [
        f"{file.path}:{row}" if is_filled else None
        for file in files
        if isinstance(file, Parquet)
        for row, is_filled in enumerate(file.filled(column), 1)
    ]


def cost_of_cells(files: Sequence[Records], column: str) -> str | None:
    """A warning, unless the row groups are small or can all be kept."""
    parquets = [file for file in files if isinstance(file, Parquet)]
    chunks = [chunk for file in parquets for chunk in column_chunks(file.footer, column)]
    rows = sum(chunk.num_values for chunk in chunks) // max(len(chunks), 1)
    if rows <= _HARMLESS_ROWS or _size(chunks) <= KEPT_BYTES:
        return None
    return _warning(files[0].path, _size(chunks) / len(chunks), f"{rows:,} sequences")


def cost_of_columns(first: Records, names: Sequence[str], count: int) -> str | None:
    """Likewise for `count` files of numbers, which are taken to be like the first."""
    if not isinstance(first, Parquet) or not set(names) <= set(first.names):
        return None
    rows, groups = first.footer.num_rows, max(first.footer.num_row_groups, 1)
    size = 8 * rows * len(names)
    if size / groups <= _HARMLESS_BYTES or size * count <= KEPT_BYTES:
        return None
    return _warning(first.path, size / groups, f"{rows // groups:,} frames")


def _size(chunks: Sequence[Any]) -> int:
    return sum(chunk.total_uncompressed_size for chunk in chunks)


def _warning(path: str, size: float, held: str) -> str:
    return (
        f"Parquet is decoded a whole row group at a time, and those of {path} hold {held} in "
        f"{size / 1e6:,.0f} MB. In shuffled order, that allows only about "
        f"{_BYTES_A_SECOND / size:,.1f} reads a second on each thread. Run `seqchunk pack` once, "
        "and train on the pack."
    )
