"""Builds a chunk factory from an ESPnet training config."""

import logging
import os
from collections.abc import Mapping
from typing import Any

from seqchunk._util import values
from seqchunk._util.yamlfile import read_yaml_keys
from seqchunk.corpus import Corpus, sequences_of
from seqchunk.drivers.samples import all_keys
from seqchunk.errors import ConfigError, show
from seqchunk.espnet.chunks import CategoryChunkIterFactory, ChunkIterFactory, Share
from seqchunk.espnet.collate import names_in
from seqchunk.espnet.sequences import digest_of_batches
from seqchunk.espnet.tables import (
    PASS_THE_DATASET,
    category_batches,
    looks_like_tables,
    open_tables,
    parse_tables,
)
from seqchunk.manifests.tables import read_lines
from seqchunk.settings import check_dataset
from seqchunk.storage.mapped import loaded

DEFAULTS: dict[str, Any] = {
    "batch_size": 20,
    "valid_batch_size": None,
    "num_cache_chunks": 1024,
    "chunk_length": 500,
    "chunk_shift_ratio": 0.5,
    "seed": 0,
    "num_workers": 1,
    "num_iters_per_epoch": None,
    "chunk_excluded_key_prefixes": [],
    "chunk_default_fs": None,
    "chunk_max_abs_length": None,
    "chunk_discard_short_samples": True,
    "train_data_path_and_name_and_type": [],
    "valid_data_path_and_name_and_type": [],
    "train_shape_file": [],
    "valid_shape_file": [],
    "train_dtype": "float32",
    "iterator_type": "chunk",
    "valid_iterator_type": None,
    "batch_type": "folded",
    "valid_batch_type": None,
    "category_sample_size": 10,
    "multiple_iterator": False,
    "preprocessor": None,
    "use_preprocessor": False,
}
logger = logging.getLogger("seqchunk")


def from_config(
    path: str | os.PathLike[str],
    data: Any = None,
    mode: str = "train",
    rank: int = 0,
    world_size: int = 1,
) -> ChunkIterFactory:
    """Returns this rank's factory for an ESPnet training YAML or a saved `config.yaml`.

    >>> import pathlib, tempfile, numpy as np, seqchunk
    >>> corpus = seqchunk.Corpus.from_arrays({"a": {"x": np.arange(10)}})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "train.yaml")
    ...     _ = path.write_text("{iterator_type: chunk, chunk_length: 4, batch_size: 2}")
    ...     len(seqchunk.espnet.from_config(path, corpus).build_iter(1))
    2

    Args:
        path: The config. docs/espnet.md lists the keys that are read.
        data: Takes the place of the config's tables. It is a `Corpus`, what a `Corpus` takes,
            ESPnet's `(path, name, type)` triples, or a dataset.
        mode: "train", which shuffles, or "valid".
        rank: The number of this process, from 0.
        world_size: The number of ranks, which share the config's batch size and cache.
    """
    path = os.path.expanduser(path)
    train = values.choice("mode", mode, ["train", "valid"]) == "train"
    world_size = values.whole("world_size", world_size)
    rank = values.whole("rank", rank, 0, world_size - 1)
    config = _read(path)
    by_category = _is_by_category(path, config, train)
    size_key = "batch_size"
    if not train and config["valid_batch_size"] is not None:
        size_key = "valid_batch_size"
    global_size = values.whole(f"{size_key}, which all ranks share,", config[size_key], world_size)
    cache_chunks = values.whole("num_cache_chunks", config["num_cache_chunks"], 0)
    dataset, batches = _data_and_batches(path, config, mode, data, by_category)
    if len(batches) < world_size:
        what = "batches of category_sample_size" if by_category else "sequences"
        raise ConfigError(
            f"there are {len(batches)} {what} for {world_size} ranks: use fewer ranks"
        )
    float_dtype = None
    if isinstance(dataset, Corpus):
        floats = ["float16", "float32", "float64"]
        float_dtype = values.choice("train_dtype", config["train_dtype"], floats)
        _warn_of_a_preprocessor(path, config)
    limit = config["num_iters_per_epoch"] if train else None
    same_on_all_ranks = {
        "batch_size": global_size,
        "num_cache_chunks": cache_chunks,
        "batches": digest_of_batches(batches),
    }
    batch_size, remainder = divmod(global_size, world_size)
    if rank < remainder:
        batch_size += 1
    factory_type = _RankCategoryFactory if by_category else _RankFactory
    factory = factory_type(
        Share(rank, world_size, float_dtype, same_on_all_ranks),
        dataset,
        batch_size=batch_size,
        batches=batches[rank::world_size],
        chunk_length=config["chunk_length"],
        chunk_shift_ratio=config["chunk_shift_ratio"],
        num_cache_chunks=cache_chunks // world_size,
        num_samples_per_epoch=limit,
        seed=config["seed"],
        shuffle=train,
        num_workers=config["num_workers"],
        excluded_key_prefixes=config["chunk_excluded_key_prefixes"],
        discard_short_samples=config["chunk_discard_short_samples"],
        default_fs=config["chunk_default_fs"],
        chunk_max_abs_length=config["chunk_max_abs_length"],
    )
    divided_counts = [global_size]
    if not limit:
        divided_counts.append(len(batches))
    if world_size > 1 and not _ranks_are_even(dataset, divided_counts, world_size):
        logger.warning(
            "in ESPnet's order the %d ranks make different numbers of steps, which hangs "
            "distributed training unless all stop with the first that ends, as ESPnet's trainer "
            "does. For equal steps, use seqchunk.ChunkIterFactory.",
            world_size,
        )
    return factory


def _warn_of_a_preprocessor(path: str, config: dict[str, Any]) -> None:
    for key in ("preprocessor", "use_preprocessor"):
        if config[key]:
            setting = f"{path} has {key}: {show(config[key])}"
            logger.warning(
                "%s, but no preprocessor is run. For that, %s", setting, PASS_THE_DATASET
            )
            return


def _ranks_are_even(dataset: Any, divided_counts: list[int], world_size: int) -> bool:
    """Returns whether all ranks are sure to make the same number of steps.

    Ranks draw the same random numbers, so equally many sequences of one length are cut alike.
    """
    if not isinstance(dataset, Corpus) or any(count % world_size for count in divided_counts):
        return False
    sequences = sequences_of(dataset)
    if {"utt2category", "utt2fs"}.intersection([*sequences.streams, *sequences.columns]):
        return False
    all_lengths = (loaded(stream.lengths) for stream in sequences.streams.values())
    return all(lengths.min() == lengths.max() for lengths in all_lengths)


class _RankFactory(ChunkIterFactory):
    """A chunk factory that knows its share of the job, so that one state serves all ranks."""

    def __init__(self, share: Share, dataset: Any, **settings: Any) -> None:
        self._share = share
        super().__init__(dataset, **settings)


class _RankCategoryFactory(_RankFactory, CategoryChunkIterFactory):
    """A category chunk factory that knows its share of the job."""


def _read(path: str) -> dict[str, Any]:
    """Returns the config's keys with their defaults. As in ESPnet, the text "none" is no value."""
    config = dict(DEFAULTS)
    for key, value in read_yaml_keys(path, DEFAULTS).items():
        is_spelled_none = isinstance(value, str) and value.lower() in ("none", "null")
        if value is not None and not is_spelled_none:
            config[key] = value
    return config


def _is_by_category(path: str, config: dict[str, Any], train: bool) -> bool:
    """Returns whether the iterator is `category_chunk`, and refuses those that are not built."""

    def key_for(name: str) -> str:
        if not train and config[f"valid_{name}"]:
            return f"valid_{name}"
        return name

    key = key_for("iterator_type")
    if config[key] not in ("chunk", "category_chunk"):
        raise ConfigError(
            f"{path} has {key}: {show(config[key])}, but from_config builds chunk iterators only: "
            "set it to chunk or category_chunk, or call that factory with your sampler's batches"
        )
    by_category = config[key] == "category_chunk"
    key = key_for("batch_type")
    if by_category and config[key] != "catbel":
        raise ConfigError(
            f"{path} has {key}: {show(config[key])}, but from_config draws categories only as "
            "catbel does: set that, or call CategoryChunkIterFactory with your sampler's batches"
        )
    if train and config["multiple_iterator"]:
        raise ConfigError(
            f"{path} has multiple_iterator: true. Give each split a config without it, and join "
            "their factories with MultipleIterFactory."
        )
    return by_category


def _data_and_batches(
    path: str, config: dict[str, Any], mode: str, data: Any, by_category: bool
) -> tuple[Any, list[list[Any]]]:
    """Returns the dataset, and the batches of keys for all ranks together."""
    if looks_like_tables(data):
        where = "data"
        tables = data
    else:
        tables_key = f"{mode}_data_path_and_name_and_type"
        where = f"{path}: {tables_key}"
        tables = config[tables_key]
    if data is None and not tables:
        raise ConfigError(
            f"{where} is not set: use the config.yaml that training saved, or pass data, as in "
            '{"speech": "wav.scp"}'
        )
    if data is None or data is tables:
        dataset = open_tables(where, parse_tables(where, tables), path)
    elif isinstance(data, Mapping) and not _holds_samples(data):
        dataset = Corpus(data)
    else:
        dataset = check_dataset(data)
    if not by_category:
        shapes_key = f"{mode}_shape_file"
        shape_files = names_in(shapes_key, config[shapes_key])
        keys = _keys(dataset, shape_files, data_was_given=data is not None)
        return dataset, [[key] for key in keys]
    if not tables:
        raise ConfigError(
            f"{where} is not set, but category_chunk reads category2utt beside the first table: "
            "set it, or pass data as [path, name, type] triples"
        )
    size = values.whole("category_sample_size", config["category_sample_size"])
    return dataset, category_batches(parse_tables(where, tables)[0].path, size)


def _holds_samples(data: Mapping[Any, Any]) -> bool:
    """Returns whether a mapping is a dataset of `(id, fields)`, and not the streams of a corpus."""
    return any(isinstance(value, tuple) for value in data.values())


def _keys(dataset: Any, shape_files: list[str], data_was_given: bool) -> list[Any]:
    """Returns the keys in the order of the first shape file, or else of the dataset."""
    if shape_files and data_was_given and not os.path.exists(shape_files[0]):
        logger.warning("%s is missing, so the keys come in the order of data", shape_files[0])
    elif shape_files:
        return list(dict.fromkeys(line.split()[0] for _, line in read_lines(shape_files[0])))
    if isinstance(dataset, Corpus):
        return dataset.ids
    if hasattr(dataset, "has_name"):
        return list(dataset)  # ESPnet's datasets give their ids when iterated.
    return list(all_keys(dataset))
