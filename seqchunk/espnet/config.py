"""A chunk factory from an ESPnet training config."""

import logging
import os
from collections.abc import Mapping
from typing import Any

from seqchunk._util import values
from seqchunk._util.digests import digest
from seqchunk._util.yamlfile import read_yaml_keys
from seqchunk.corpus import Corpus, sequences_of
from seqchunk.drivers.samples import all_keys
from seqchunk.errors import ConfigError, show
from seqchunk.espnet.chunks import CategoryChunkIterFactory, ChunkIterFactory
from seqchunk.espnet.collate import names_in
from seqchunk.espnet.planner import Share
from seqchunk.espnet.tables import (
    PASS_THE_DATASET,
    category_batches,
    looks_like_tables,
    open_tables,
    parse_tables,
)
from seqchunk.manifests.table import read_lines
from seqchunk.settings import check_dataset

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
    """This rank's factory for an ESPnet training YAML or a saved `config.yaml`.

    `data` takes the place of the config's tables: a `Corpus`, what a `Corpus` takes, ESPnet's
    `(path, name, type)` triples, or a dataset. `mode` is "train" or "valid".

    >>> import pathlib, tempfile, numpy as np, seqchunk
    >>> corpus = seqchunk.Corpus.from_arrays({"a": {"x": np.arange(10)}})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "train.yaml")
    ...     _ = path.write_text("{iterator_type: chunk, chunk_length: 4, batch_size: 2}")
    ...     len(seqchunk.espnet.from_config(path, corpus).build_iter(1))
    2
    """
    path = os.path.expanduser(path)
    train = values.choice("mode", mode, ["train", "valid"]) == "train"
    world_size = values.whole("world_size", world_size)
    rank = values.whole("rank", rank, 0, world_size - 1)
    config = _read(path)
    by_category = _is_by_category(path, config, train)
    size_key = "batch_size" if train or config["valid_batch_size"] is None else "valid_batch_size"
    size = values.whole(f"{size_key}, which all ranks share,", config[size_key], world_size)
    cache = values.whole("num_cache_chunks", config["num_cache_chunks"], 0)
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
        if named := next((x for x in ("preprocessor", "use_preprocessor") if config[x]), None):
            said = f"{path} has {named}: {show(config[named])}"
            logger.warning("%s, but no preprocessor is run. For that, %s", said, PASS_THE_DATASET)
    limit = config["num_iters_per_epoch"] if train else None
    keys = digest(" ".join(map(str, batch)) for batch in batches)
    job = {"batch_size": size, "num_cache_chunks": cache, "batches": keys}
    factory = (_RankCategoryFactory if by_category else _RankFactory)(
        Share(rank, world_size, float_dtype, job),
        dataset,
        batch_size=size // world_size + (rank < size % world_size),
        batches=batches[rank::world_size],
        chunk_length=config["chunk_length"],
        chunk_shift_ratio=config["chunk_shift_ratio"],
        num_cache_chunks=cache // world_size,
        num_samples_per_epoch=limit,
        seed=config["seed"],
        shuffle=train,
        num_workers=config["num_workers"],
        excluded_key_prefixes=config["chunk_excluded_key_prefixes"],
        discard_short_samples=config["chunk_discard_short_samples"],
        default_fs=config["chunk_default_fs"],
        chunk_max_abs_length=config["chunk_max_abs_length"],
    )
    shared = [size] if limit else [size, len(batches)]
    if world_size > 1 and not _ranks_are_even(dataset, shared, world_size):
        logger.warning(
            "in ESPnet's order the %d ranks make different numbers of steps, which hangs "
            "distributed training unless all stop with the first that ends, as ESPnet's trainer "
            "does. For equal steps, use seqchunk.ChunkIterFactory.",
            world_size,
        )
    return factory


def _ranks_are_even(dataset: Any, shared: list[int], world_size: int) -> bool:
    """Ranks draw the same random numbers, so equally many sequences of one length cut alike."""
    if not isinstance(dataset, Corpus) or any(count % world_size for count in shared):
        return False
    sequences = sequences_of(dataset)
    if {"utt2category", "utt2fs"}.intersection([*sequences.streams, *sequences.columns]):
        return False
    return all(each.lengths.min() == each.lengths.max() for each in sequences.streams.values())


class _RankFactory(ChunkIterFactory):
    def __init__(self, share: Share, dataset: Any, **settings: Any) -> None:
        self._share = share
        super().__init__(dataset, **settings)


class _RankCategoryFactory(_RankFactory, CategoryChunkIterFactory):
    pass


def _read(path: str) -> dict[str, Any]:
    """As in ESPnet, the text "none" is no value."""
    config = dict(DEFAULTS)
    for key, value in read_yaml_keys(path, DEFAULTS).items():
        if value is not None and not (isinstance(value, str) and value.lower() in ("none", "null")):
            config[key] = value
    return config


def _is_by_category(path: str, config: dict[str, Any], train: bool) -> bool:
    def key_for(name: str) -> str:
        return name if train or not config[f"valid_{name}"] else f"valid_{name}"

    if config[key := key_for("iterator_type")] not in ("chunk", "category_chunk"):
        raise ConfigError(
            f"{path} has {key}: {show(config[key])}, but from_config builds chunk iterators only: "
            "set it to chunk or category_chunk, or call that factory with your sampler's batches"
        )
    by_category = config[key] == "category_chunk"
    if by_category and config[key := key_for("batch_type")] != "catbel":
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
    tables_key, shapes_key = f"{mode}_data_path_and_name_and_type", f"{mode}_shape_file"
    where, tables = f"{path}: {tables_key}", config[tables_key]
    if looks_like_tables(data):
        where, tables = "data", data
    if data is None and not tables:
        raise ConfigError(
            f"{where} is not set: use the config.yaml that training saved, or pass data, as in "
            '{"speech": "wav.scp"}'
        )
    if data is None or data is tables:
        dataset = open_tables(where, parse_tables(where, tables), path)
    elif isinstance(data, Mapping) and not any(isinstance(x, tuple) for x in data.values()):
        dataset = Corpus(data)
    else:
        dataset = check_dataset(data)
    if not by_category:
        keys = _keys(dataset, names_in(shapes_key, config[shapes_key]), own_data=data is not None)
        return dataset, [[key] for key in keys]
    if not tables:
        raise ConfigError(
            f"{where} is not set, but category_chunk reads category2utt beside the first table: "
            "set it, or pass data as [path, name, type] triples"
        )
    size = values.whole("category_sample_size", config["category_sample_size"])
    return dataset, category_batches(parse_tables(where, tables)[0].path, size)


def _keys(dataset: Any, shape_files: list[str], own_data: bool) -> list[Any]:
    if shape_files and own_data and not os.path.exists(shape_files[0]):
        logger.warning("%s is missing, so the keys come in the order of data", shape_files[0])
    elif shape_files:
        return list(dict.fromkeys(line.split()[0] for _, line in read_lines(shape_files[0])))
    if isinstance(dataset, Corpus):
        return dataset.ids
    # ESPnet's datasets give their ids when iterated.
    return list(dataset if hasattr(dataset, "has_name") else all_keys(dataset))
