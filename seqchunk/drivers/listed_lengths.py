"""Checks a `lengths` table where it leaves files out, since no read would show a mistake there."""

import logging
from contextlib import suppress

from seqchunk._util.ranges import ceil_div
from seqchunk._util.threads import Walker
from seqchunk.catalog.streams import Sequences
from seqchunk.errors import DataError, counted
from seqchunk.plan.settings import OrderSettings
from seqchunk.plan.visits import Inventory
from seqchunk.sources.files import OtherLength
from seqchunk.sources.scan import REQUESTS_IN_FLIGHT
from seqchunk.sources.source import READ_ERRORS
from seqchunk.storage.mapped import loaded

logger = logging.getLogger("seqchunk")

# The table is there to spare reading headers, so of many such files only a sample is read.
_MOST_CHECKED = 256


def check_files_left_out(
    sequences: Sequences, inventory: Inventory, settings: OrderSettings, on_error: str
) -> None:
    """Raises, or warns under `on_error: replace`, if one that gives no row has another length."""
    streams = [stream for stream in sequences.streams.values() if stream.source.trusts_lengths]
    if not streams:
        return
    members = loaded(inventory.members)
    is_left_out = inventory.is_too_short(members, settings)
    if settings.batch_frames:
        is_left_out |= inventory.is_too_long(members, settings)
    left_out = members[is_left_out]
    if not len(left_out):
        return

    def fault_of(sequence: int) -> str | None:
        for stream in streams:
            # A file that cannot be read at all would give no chunk either.
            with suppress(*READ_ERRORS):
                try:
                    stream.source.check_unchanged(int(stream.item[sequence]))
                except OtherLength as error:
                    return f"id {sequences.ids[sequence]!r}, {stream.where(sequence)}: {error}"
        return None

    sample = left_out[:: ceil_div(len(left_out), _MOST_CHECKED)].tolist()
    is_remote = any(stream.source.medium == "network" for stream in streams)
    walker = Walker("checking lengths", len(sample), "file", REQUESTS_IN_FLIGHT if is_remote else 0)
    faults = list(filter(None, walker.map(fault_of, iter(sample))))
    if faults and on_error != "replace":
        raise DataError(faults[0])
    if faults:
        logger.warning("leaving out at least %s: %s", counted(len(faults), "sequence"), faults[0])
