"""The kind `text`: one text for each sequence, as it is written."""

from seqchunk.catalog.kinds.base import Kind, ListedStream, OpenedStream
from seqchunk.catalog.texts import Text, check_text_role
from seqchunk.manifests.manifest import Manifest
from seqchunk.manifests.spec import TABLE_KEYS, StreamSpec


def _list_text(spec: StreamSpec, manifest: Manifest) -> ListedStream:
    check_text_role(spec)
    opened = OpenedStream(Text.of(spec, manifest.entries))
    return ListedStream(spec, manifest, opened.take)


TEXT = Kind(
    name=Text.kind,
    keys=("role", "pad_value", "join", *TABLE_KEYS),
    list=_list_text,
    holds_values=True,
    holds_text=True,
    is_per_sequence=True,
)
