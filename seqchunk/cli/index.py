"""`seqchunk index`: where a recipe's data lies, stored so that it opens at once."""

from argparse import Namespace
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from seqchunk.catalog.composing import DataSpec
from seqchunk.catalog.joining import join
from seqchunk.catalog.opening import list_streams, parse_streams, split_streams
from seqchunk.catalog.streams import Sequences
from seqchunk.cli.choosing import Part, overrides, parts_of, read_recipe
from seqchunk.cli.outcome import Outcome
from seqchunk.errors import ConfigError, DataError, counted
from seqchunk.prepared.folders import resolved
from seqchunk.prepared.headers import sharing_headers
from seqchunk.prepared.scanning import Scan
from seqchunk.prepared.shards import copy_frames
from seqchunk.prepared.stored import StoredWriter
from seqchunk.prepared.storing import Writer, check_settings, write_folder
from seqchunk.prepared.work import NoLongerNeeded, Work
from seqchunk.prepared.writing import add_locations, store_stream
from seqchunk.storage.strings import Strings


def execute(arguments: Namespace) -> Outcome:
    work = Work(resolved(arguments.out), arguments.overwrite)
    if work.rank > 0:
        return _help_rank_0(work, arguments)
    outcome = write_folder(arguments, partial(_write_part, work), "indexed")
    work.clean()
    return outcome


def _help_rank_0(work: Work, arguments: Namespace) -> Outcome:
    try:
        for part in parts_of(read_recipe(arguments), arguments.split, overrides(arguments)):
            work.check_needed()
            if scan := _scan_of(work, part):
                scan.run()
            else:
                with sharing_headers(work):
                    _whole(part).data.open()
    except NoLongerNeeded:
        if work.count:  # its last piece may have come after rank 0 had cleaned up
            work.clean()
    text = f"rank {work.rank} scanned {counted(work.count, 'piece')}; rank 0 writes the index"
    return Outcome(text, {"pieces": work.count})


def _write_part(work: Work, part: Part, folder: Path, place: str) -> tuple[dict[str, Any], int]:
    if (scan := _scan_of(work, part)) is None:
        with sharing_headers(work):
            return Writer(folder, _write_stream, "indexed").write(_whole(part), place)
    scan.run()
    try:
        merge = scan.merger(part.data.above.data)
        data = Writer(folder, merge, "indexed").streams(
            Sequences(Strings.of([])), part.data.spec.data, place
        )
        paths = {name: keys | {"path": folder / keys["path"]} for name, keys in data.items()}
        sequences = join(list_streams(paths)).checked()
        check_settings(sequences, part)
    except (ConfigError, DataError) as error:
        # The pieces may have taken hours, and the fault may lie in a setting.
        advice = f"What was read is kept in {work.folder}: delete that if you change those files."
        error.args = (f"{error}\n{advice}",)
        raise
    return {"data": data}, len(sequences.ids)


def _scan_of(work: Work, part: Part) -> Scan | None:
    if part.data.written.keys() != {"data"}:
        return None
    pieces = split_streams([replace(x, lengths=None) for x in parse_streams(part.data.spec.data)])
    strict = any(settings.on_error == "raise" for settings in part.settings.values())
    return Scan(pieces, work, strict) if pieces else None


def _whole(part: Part) -> Part:
    return replace(part, data=replace(part.data, spec=_without_lengths(part.data.spec)))


def _without_lengths(spec: DataSpec) -> DataSpec:
    """An index reads every header, which a table of lengths would put off."""

    def stripped(keys: Any) -> Any:
        return {**keys, "lengths": None} if isinstance(keys, Mapping) else keys

    data = spec.data and {name: stripped(keys) for name, keys in spec.data.items()}
    corpora = {name: each and _without_lengths(each) for name, each in spec.corpora.items()}
    return replace(spec, data=data, corpora=corpora)


def _write_stream(sequences: Sequences, name: str, folder: Path) -> None:
    store_stream([sequences], name, folder, _add_frames)


def _add_frames(writer: StoredWriter, sequences: Sequences, name: str) -> None:
    """Frame labels were parsed from text, so they lie nowhere and are copied."""
    stream_type = sequences.streams[name].spec.type
    if stream_type == "indexed":
        raise ConfigError(f"data.{name} is an index already: name the recipe that it was made from")
    if stream_type == "text_int":
        copy_frames(writer, sequences, name)
    else:
        add_locations(writer, sequences, name)
