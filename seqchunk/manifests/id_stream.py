"""Chooses the stream from which one without ids takes them, its *id stream*.

One with `join: position` takes the first stream's. A label with a `pattern` does too if it has no
path, and otherwise those of a stream with the same path, however that is read.
"""

from collections.abc import Sequence

from seqchunk.errors import ConfigError
from seqchunk.manifests.manifest import Manifest
from seqchunk.manifests.reader import Detection, Reader
from seqchunk.manifests.spec import TABLE_KEYS, StreamSpec


def id_stream_of(spec: StreamSpec, specs: Sequence[StreamSpec]) -> str | None:
    """Returns the name of the one among `specs` from which a stream takes its ids, if it does."""
    if spec.join:
        spec.disallow("a stream with join: position", "id_field", "pattern")
        return _first_stream(spec, specs)
    if not spec.pattern:
        return None
    if not spec.path:
        spec.disallow("a pattern without a path", *TABLE_KEYS, "root")
        return _first_stream(spec, specs)
    for other in specs:
        has_its_ids = not (other.pattern or other.join or other.segments)
        is_read_alike = not spec.field and spec.id_field in (None, other.id_field)
        if other.paths == spec.paths and has_its_ids and is_read_alike:
            return other.name
    return None


def _first_stream(spec: StreamSpec, specs: Sequence[StreamSpec]) -> str:
    key = "join: position" if spec.join else "a pattern and no path"
    if spec.role == "random":
        raise ConfigError(f"data.{spec.name} has {key}, but role: random is not joined: remove one")
    joined = [other for other in specs if other.role != "random" and not other.pattern]
    if not joined or joined[0].join:
        raise ConfigError(
            f"data.{spec.name} has {key}, so it takes its ids from the first stream: list a "
            "stream that has ids before it, such as the audio"
        )
    return joined[0].name


def rows_of_id_stream(detection: Detection) -> Manifest:
    assert detection.id_rows, "opening.py lists the id stream first"
    return detection.id_rows


def _read_ids(detection: Detection) -> Manifest:
    rows = rows_of_id_stream(detection)
    return Manifest(rows.path, rows.ids, [], rows.lines, (), rows.origins, rows.unit)


IDS_OF_A_STREAM = Reader("the ids of another stream", _read_ids)
