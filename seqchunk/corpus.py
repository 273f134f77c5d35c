"""Streams joined by id."""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Any

from seqchunk.catalog.arrays import join_arrays
from seqchunk.catalog.composing import DataSpec, open_data
from seqchunk.catalog.concat import concat, corpus_names
from seqchunk.catalog.keys import parse_part
from seqchunk.catalog.streams import Column, Sequences, Stream
from seqchunk.errors import ConfigError, DataError, show, suggest


class Corpus:
    """Sequences whose lengths are known before their samples are read.

    `data` is what a recipe has under that key: for each stream a path, or a mapping with `path`
    and other stream keys. Tables and file headers are read at once, samples only when needed.
    `select` and `exclude` choose sequences, and `regions` and `skip` where chunks may lie in them.

    >>> import numpy as np, seqchunk
    >>> corpus = seqchunk.Corpus.from_arrays({"a": {"x": np.arange(3), "speaker": "s1"}})
    >>> len(corpus), corpus.ids, corpus.classes("speaker")
    (1, ['a'], ['s1'])
    >>> corpus["a"][1]["x"]
    array([0, 1, 2])
    """

    def __init__(
        self,
        data: Mapping[str, Any],
        *,
        select: Any = None,
        exclude: Any = None,
        regions: Any = None,
        skip: Any = None,
    ) -> None:
        part = parse_part({"select": select, "exclude": exclude, "regions": regions, "skip": skip})
        self._sequences = open_data(DataSpec(opened_or_written(data), part)).checked()

    @classmethod
    def from_arrays(
        cls,
        arrays: Mapping[Any, Mapping[str, Any]],
        streams: Mapping[str, Mapping[str, Any]] | None = None,
        *,
        select: Any = None,
        exclude: Any = None,
        regions: Any = None,
        skip: Any = None,
    ) -> "Corpus":
        """A corpus of `{id: {stream: array}}`, with time on the first axis. Nothing is copied.

        Memory maps, tensors, and h5py or zarr arrays work too. A number is repeated for each
        chunk, and text becomes a label. `streams` gives stream keys, as in `{"y": {"hop": 160}}`.
        """
        part = parse_part({"select": select, "exclude": exclude, "regions": regions, "skip": skip})
        samples = list(arrays.values()) if isinstance(arrays, Mapping) else []
        if not samples or not all(isinstance(sample, Mapping) and sample for sample in samples):
            raise ConfigError(f"from_arrays takes {{id: {{stream: array}}}}, got {show(arrays)}")
        ids = [str(name) for name in arrays]
        if len(set(ids)) < len(ids):
            raise DataError(f"some ids are the same as text: {show(list(arrays))}")
        whole = join_arrays(ids, samples, streams or {})
        return corpus_of(open_data(DataSpec(whole, part)).checked())

    @classmethod
    def concat(cls, corpora: Mapping[str, "Corpus"]) -> "Corpus":
        """The corpora end to end. Ids become `name/id`, and the label stream `corpus` is added.

        >>> import numpy as np, seqchunk
        >>> one = seqchunk.Corpus.from_arrays({"a": {"x": np.arange(3)}})
        >>> both = seqchunk.Corpus.concat({"speech": one, "music": one})
        >>> both.ids, both.classes("corpus")
        (['speech/a', 'music/a'], ['speech', 'music'])
        """
        named = dict(zip(corpus_names("concat", corpora), corpora.values(), strict=True))
        for name, corpus in named.items():
            if not isinstance(corpus, Corpus):
                raise ConfigError(f"concat takes {{name: Corpus}}, but {name!r} is {show(corpus)}")
        return corpus_of(concat({name: sequences_of(x) for name, x in named.items()}).checked())

    @property
    def ids(self) -> list[str]:
        """In the order of the first stream."""
        return list(self._sequences.ids)

    def classes(self, stream: str) -> list[str]:
        """The classes of a label or events stream. A class's place here is its number or column."""
        sequences = self._sequences
        parts: dict[str, Column | Stream] = {**sequences.streams, **sequences.all_columns}
        labels = {name: part.classes for name, part in parts.items() if part.classes}
        if stream not in labels:
            known = suggest(stream, labels) if labels else "the corpus has none"
            raise ConfigError(f"{show(stream)} is no label stream; {known}")
        return list(labels[stream])

    def sample_rate(self, stream: str, key: str | int = 0) -> float | None:
        """Of that stream in the sequence with this id or position. Arrays may have none."""
        streams = self._sequences.streams
        if stream not in streams:
            raise ConfigError(f"{show(stream)} is no stream of frames; {suggest(stream, streams)}")
        if (position := self._sequences.position(key)) is None:
            raise KeyError(key)
        rate = streams[stream].layout(position).rate
        return float(rate) if isinstance(rate, Fraction) else rate

    def __len__(self) -> int:
        return len(self._sequences.ids)

    def __contains__(self, key: object) -> bool:
        return self._sequences.position(key) is not None

    def __iter__(self) -> Iterator[tuple[str, dict[str, Any]]]:
        return (self[position] for position in range(len(self)))

    def __getitem__(self, key: str | int) -> tuple[str, dict[str, Any]]:
        """The id and the whole of every stream, for an id or a position."""
        sequences = self._sequences
        if (position := sequences.position(key)) is None:
            raise KeyError(key)
        fields = {
            name: sequences.read(name, position, 0, int(stream.lengths[position]))
            for name, stream in sequences.streams.items()
        }
        fields |= {name: column.values[position] for name, column in sequences.columns.items()}
        return sequences.ids[position], fields

    def __repr__(self) -> str:
        names = [*self._sequences.streams, *self._sequences.columns]
        return f"<Corpus of {len(self)} sequences with the streams {names}>"


def corpus_of(sequences: Sequences) -> Corpus:
    corpus = Corpus.__new__(Corpus)
    corpus._sequences = sequences
    return corpus


def sequences_of(corpus: Corpus) -> Sequences:
    return corpus._sequences


def opened_or_written(data: Any) -> Any:
    """A `Corpus` may stand wherever `data` does."""
    return sequences_of(data) if isinstance(data, Corpus) else data
