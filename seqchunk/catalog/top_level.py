"""What a split asks of its recipe's top level, which defines the scaling for `normalize`."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from seqchunk._util.forks import cached_property
from seqchunk.catalog.keys import DataSpec, parse_data
from seqchunk.catalog.streams import Sequences
from seqchunk.catalog.variables import check_variables
from seqchunk.errors import ConfigError
from seqchunk.manifests.spec import parse_spec

# Two streams that agree in these give an id the same frames.
_KEYS_OF_FRAMES = ("paths", "given", "root", "segments", "id_field", "field", "channel", "unit")

Opener = Callable[[DataSpec], Sequences]
"""A function that opens data, and measures nothing."""


class TopLevel:
    """The data keys of a top level, which are parsed and opened only if a stream needs that."""

    def __init__(self, written: Mapping[str, Any], open_unscaled: Opener) -> None:
        self._written = written
        self._open_unscaled = open_unscaled

    @cached_property
    def spec(self) -> DataSpec:
        if self._written["data"] is None and self._written["corpora"] is None:
            raise ConfigError(
                "only the splits have data: move the data for training to the top level"
            )
        for key, value in self._written.items():
            check_variables(key, value)
        return parse_data(self._written)

    @cached_property
    def _sequences(self) -> Sequences:
        return self._open_unscaled(self.spec).checked()

    def holder_of(self, name: str) -> Sequences | None:
        """Returns the catalog or pool that has a stream, or None if the top level lacks it."""
        holder = self._sequences.random.get(name, self._sequences)
        return holder if name in holder.streams else None

    def shared_prefixes(self, name: str, split: DataSpec) -> tuple[str, ...]:
        """Returns how the ids begin that mean the same frames in a split and at the top level.

        Two folders may well have files of one name, so the stream must read the same in both.
        """
        in_split = {"": split.data}
        for corpus, section in split.corpora.items():
            in_split[f"{corpus}/"] = section and section.data
        prefixes = []
        for prefix, data in _data_by_prefix(self._written).items():
            if _is_read_alike(name, data, in_split.get(prefix)):
                prefixes.append(prefix)
        return tuple(prefixes)


def scopes_in(section: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the `normalize` of each stream that has one in a section of a recipe."""
    scopes = {}
    for data in _data_by_prefix(section).values():
        if isinstance(data, Sequences):
            for holder in [data, *data.random.values()]:
                for name, stream in holder.streams.items():
                    scopes[name] = stream.spec.normalize
        elif isinstance(data, Mapping):
            for name, keys in data.items():
                if isinstance(keys, Mapping):
                    scopes[name] = keys.get("normalize")
    return {name: scope for name, scope in scopes.items() if scope}


def with_scopes(spec: DataSpec, scopes: Mapping[str, Any]) -> DataSpec:
    """Returns the data, in which these streams have this `normalize` unless they name their own."""
    data = spec.data
    if isinstance(data, Sequences):
        data = _catalog_with_scopes(data, scopes)
    elif isinstance(data, Mapping):
        data = dict(data)
        for name in data.keys() & scopes:
            keys = data[name] if isinstance(data[name], Mapping) else {"path": data[name]}
            data[name] = {"normalize": scopes[name], **keys}
    corpora = {name: inner and with_scopes(inner, scopes) for name, inner in spec.corpora.items()}
    return replace(spec, data=data, corpora=corpora)


def _catalog_with_scopes(sequences: Sequences, scopes: Mapping[str, Any]) -> Sequences:
    streams = dict(sequences.streams)
    for name, stream in sequences.streams.items():
        if name in scopes and not stream.spec.normalize:
            streams[name] = replace(stream, spec=replace(stream.spec, normalize=scopes[name]))
    pools = {name: _catalog_with_scopes(pool, scopes) for name, pool in sequences.random.items()}
    return replace(sequences, streams=streams, random=pools)


def _data_by_prefix(section: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a section's `data` and that of its corpora, by how their ids begin."""
    by_prefix = {"": section.get("data")}
    if isinstance(section.get("corpora"), Mapping):
        for corpus, keys in section["corpora"].items():
            if isinstance(keys, Mapping):
                by_prefix[f"{corpus}/"] = keys.get("data")
    return by_prefix


def _is_read_alike(name: str, data: object, other: object) -> bool:
    if isinstance(data, Sequences) and isinstance(other, Sequences):
        streams = [x.random.get(name, x).streams.get(name) for x in (data, other)]
        return streams[0] is not None and streams[0] is streams[1]
    if not isinstance(data, Mapping) or not isinstance(other, Mapping):
        return False
    if name not in data or name not in other:
        return False
    with suppress(ConfigError):  # the top level may name a variable that is not set
        specs = [parse_spec(name, keys[name]) for keys in (data, other)]
        return all(getattr(specs[0], key) == getattr(specs[1], key) for key in _KEYS_OF_FRAMES)
    return False
