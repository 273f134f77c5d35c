"""An epoch's memory goes when it ends, and does not wait for the garbage collector."""

import gc

import numpy as np
import pytest

import seqchunk.espnet
from seqchunk import ChunkIterFactory, Corpus, SequenceIterFactory
from tests.helpers import write_audio

SAMPLES = [(f"u{n}", {"x": np.arange(9000.0 + n)}) for n in range(12)]
KEYS = [[n] for n in range(len(SAMPLES))]


def unchanged(chunk, rng):
    return chunk


def corpus():
    return Corpus.from_arrays(dict(SAMPLES))


def ours(data, **settings):
    return ChunkIterFactory(data, 4, chunk_length=2000, shuffle=True, **settings)


def espnets(data, keys):
    collate = seqchunk.espnet.CommonCollateFn()
    return seqchunk.espnet.ChunkIterFactory(data, 4, keys, 2000, num_workers=1, collate_fn=collate)


FACTORIES = {
    "corpus": lambda: ours(corpus()),
    "no workers": lambda: ours(corpus(), num_workers=0),
    "augment": lambda: ours(corpus(), augment=[{"gain": [-3, 3], "to": "x"}]),
    "processes": lambda: ours(corpus(), transform=unchanged, executor="process"),
    "dataset": lambda: ours(SAMPLES),
    "dataset in processes": lambda: ours(SAMPLES, executor="process"),
    "ESPnet, corpus": lambda: espnets(corpus(), [[name] for name, _ in SAMPLES]),
    "ESPnet, dataset": lambda: espnets(SAMPLES, KEYS),
    "sequences": lambda: SequenceIterFactory(SAMPLES, KEYS),
}


@pytest.mark.parametrize("stops_early", [False, True])
@pytest.mark.parametrize("name", FACTORIES)
def test_an_epoch_leaves_nothing_in_a_cycle(name, stops_early):
    assert_no_cycle(FACTORIES[name](), stops_early)


@pytest.mark.parametrize("removed", [0, 3])
def test_decodes_and_replaced_chunks_leave_nothing_in_a_cycle(tmp_path, removed):
    table, _ = write_audio(tmp_path, [9000] * 12, "flac")
    factory = ours(Corpus({"x": table}), on_error="replace", memory=0)
    for number in range(removed):
        (tmp_path / f"u{number}.flac").unlink()
    assert_no_cycle(factory, stops_early=False)


def assert_no_cycle(factory, stops_early):
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        for _ in factory.build_iter(1):
            if stops_early:
                break
        gc.collect()
        left = {type(each) for each in gc.garbage}
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    assert not {each for each in left if each.__module__.startswith("seqchunk")}
