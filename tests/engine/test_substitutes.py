import errno
import os
import time

import numpy as np
import pytest

from seqchunk import ChunkIterFactory, Corpus, DataError
from seqchunk.engine import substitutes
from seqchunk.plan.draws import Draws
from seqchunk.plan.indices import stable_order
from tests.helpers import chunks, frozen, write_audio

CHOSEN = {"chunk_length": 5000, "shuffle": True, "emit_starts": True}


@pytest.fixture(params=["wav", "flac"])
def files(request, tmp_path):
    table, audio = write_audio(tmp_path, [12_500] * 30, request.param)
    return Corpus({"x": table}), audio, [tmp_path / f"{name}.{request.param}" for name in audio]


@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 3000)])
@pytest.mark.parametrize("warm", [False, True])
def test_a_file_that_changes_is_an_error_with_its_place(files, damage, warm):
    corpus, _, paths = files
    factory = ChunkIterFactory(corpus, 4, **CHOSEN)
    if warm:
        list(factory.build_iter(0))
    damage(paths[3])
    with pytest.raises(DataError, match=r"id 'u3', stream 'x', .*u3\.\w+ .*line 4.*frames \d+ to"):
        list(factory.build_iter(1))


def test_replacing_keeps_shapes_and_steps_and_is_reproducible(files, caplog):
    corpus, audio, paths = files
    chosen = CHOSEN | {"on_error": "replace"}
    before = list(chunks(ChunkIterFactory(corpus, 4, **chosen).build_iter(1)))
    os.remove(paths[3])
    os.truncate(paths[7], 3000)
    batches = ChunkIterFactory(corpus, 4, **chosen).build_iter(1)
    epoch = list(batches)
    for (old, was), (name, chunk) in zip(before, chunks(epoch), strict=True):
        assert np.array_equal(chunk["x"], audio[name][chunk["chunk_starts"] :][:5000])
        assert old in ("u3", "u7") or (old, was["chunk_starts"]) == (name, chunk["chunk_starts"])
        assert name not in ("u3", "u7")
    assert batches.replaced == {"u3": 4, "u7": 4}
    assert "replaced 8 of 120 chunks" in caplog.text
    again = ChunkIterFactory(corpus, 4, **chosen, num_workers=0, memory=0).build_iter(1)
    assert frozen(again) == frozen(epoch)
    second = ChunkIterFactory(corpus, 2, **chosen, rank=1, world_size=2).build_iter(1)
    assert [ids for ids, _ in second] == [ids[2:] for ids, _ in epoch]


def test_workers_that_need_substitutes_at_once_sort_the_corpus_once(files, monkeypatch):
    corpus, _, paths = files
    sorts = []

    def slow_sort(keys):
        sorts.append(len(keys))
        time.sleep(0.2)
        return stable_order(keys)

    monkeypatch.setattr(substitutes, "stable_order", slow_sort)
    # Padding makes each batch a job of its own, and the transform puts it in a worker.
    large = CHOSEN | {"chunk_length": 2**18, "short": "pad", "transform": lambda chunk, rng: chunk}
    factory = ChunkIterFactory(corpus, 4, **large, on_error="replace", num_workers=4)
    for path in paths[:8]:
        os.remove(path)
    list(factory.build_iter(1))
    assert sorts == [30]


@pytest.mark.parametrize("lost", [18, 30])
def test_replacing_gives_up_when_most_reads_fail(files, lost):
    corpus, _, paths = files
    factory = ChunkIterFactory(corpus, 4, **CHOSEN, on_error="replace")
    for path in paths[:lost]:
        os.remove(path)
    with pytest.raises(DataError, match=r"on_error is replace, but.*no such file"):
        list(factory.build_iter(0))


def test_a_file_that_never_opened_is_left_out_aloud(tmp_path, caplog):
    table, _ = write_audio(tmp_path, [5000] * 5)
    os.remove(tmp_path / "u2.wav")
    with pytest.raises(DataError, match=r"'u2'.*no such file"):
        ChunkIterFactory(Corpus({"x": table}), 1, **CHOSEN)
    factory = ChunkIterFactory(Corpus({"x": table}), 1, **CHOSEN, on_error="replace")
    assert sorted(ids[0] for ids, _ in factory.build_iter(0)) == ["u0", "u1", "u3", "u4"]
    assert "leaving out 1 sequence that" in caplog.text


@pytest.mark.parametrize("change", ["remove", "replace", "rewrite"])
def test_a_change_is_seen_while_the_file_is_kept_open(tmp_path, change):
    table, _ = write_audio(tmp_path, [3_000_000])
    write_audio(tmp_path / "other", [3_000_000])
    batches = ChunkIterFactory(Corpus({"x": table}), 4, **CHOSEN, num_workers=0).build_iter(0)
    next(batches)
    path, other = tmp_path / "u0.wav", tmp_path / "other" / "u0.wav"
    if change == "rewrite":
        path.write_bytes(other.read_bytes())
    else:
        path.unlink() if change == "remove" else other.replace(path)
    with pytest.raises(DataError, match="no such file" if change == "remove" else "has changed"):
        list(batches)


class Failing:
    """Like an array in a store, whose frames from `bad` on raise `error`."""

    dtype = np.dtype("f8")

    def __init__(self, frames, bad=10**9, error=None):
        self.shape, self._bad, self._error = (frames,), bad, error or OSError(errno.ENOENT, "gone")

    def __getitem__(self, span):
        if span.stop > self._bad:
            raise self._error
        return np.arange(span.start, span.stop, dtype=float)


def over(arrays, *given, **chosen):
    corpus = Corpus.from_arrays({f"u{n}": {"x": array} for n, array in enumerate(arrays)})
    return ChunkIterFactory(corpus, *given, **chosen)


@pytest.mark.parametrize("memory", [0, 5000, "1GiB"])
@pytest.mark.parametrize("workers", [0, 2])
def test_every_batch_before_the_first_bad_chunk_is_delivered(memory, workers):
    factory = over([Failing(1000, bad=705)], 2, None, 10, 1, num_workers=workers, memory=memory)
    batches, delivered = factory.build_iter(0), []
    with pytest.raises(DataError, match="frames 700 to 710"):
        for _, batch in batches:
            delivered += batch["x"].flatten().tolist()
    assert delivered == list(range(700))
    assert batches.state_dict()["step"] == 35


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EMFILE, errno.ETIMEDOUT, errno.EIO])
def test_a_fault_of_the_machine_is_never_replaced(code):
    arrays = [Failing(100, 50, OSError(code, os.strerror(code))), *[Failing(100)] * 9]
    batches = over(arrays, 2, None, 10, on_error="replace").build_iter(0)
    with pytest.raises(DataError, match=os.strerror(code)):
        list(batches)
    assert batches.replaced == {}


def test_a_substitute_is_drawn_from_all_that_are_long_enough():
    lengths = np.random.default_rng(0).integers(5, 40, 300).tolist()
    seen = []

    def transform(chunk, rng):
        seen.append(rng.bit_generator.seed_seq.entropy)
        return chunk

    chosen = {"short": "pad", "crops": 1, "transform": transform, "num_workers": 0}
    arrays = [Failing(n, bad=0 if number % 10 == 0 else n) for number, n in enumerate(lengths)]
    epoch = list(over(arrays, 1, None, 20, on_error="replace", **chosen).build_iter(0))
    for number in range(0, 300, 10):
        among = [n for n, length in enumerate(lengths) if length >= min(20, lengths[number])]
        bits = np.array(seen[number : number + 1], np.uint64)
        draws = (among[int(Draws("replace", n).at(bits)[0]) % len(among)] for n in range(32))
        assert epoch[number][0] == [f"u{next(other for other in draws if other % 10)}"]
