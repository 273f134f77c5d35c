import sys
import tracemalloc

import numpy as np
import psutil
import pytest

from seqchunk import ChunkIterFactory, Corpus
from tests.helpers import chunks, frozen, write_audio

LENGTHS = [300, 9000, 20_000, 31_000, 70_000, 150_000]


@pytest.mark.parametrize("length", [100, "5000-6000"])
@pytest.mark.parametrize("pool", [None, 16, "all"])
def test_storage_memory_and_workers_leave_the_batches_alone(tmp_path, length, pool):
    lengths = LENGTHS if length != 100 else [each // 20 for each in LENGTHS]
    wav, audio = write_audio(tmp_path / "wav", lengths)
    flac, _ = write_audio(tmp_path / "flac", lengths, "flac")
    mixed = tmp_path / "mixed.scp"
    pairs = zip(wav.read_text().splitlines(), flac.read_text().splitlines(), strict=True)
    mixed.write_text("\n".join(pair[n % 2] for n, pair in enumerate(pairs)))
    chosen = {"chunk_length": length, "shuffle": True, "short": "pad", "tail": "pad"}
    chosen |= {"batch_size": 5, "num_cache_chunks": pool, "emit_starts": True}
    in_memory = Corpus.from_arrays({name: {"x": x} for name, x in audio.items()})
    reference = ChunkIterFactory(in_memory, **chosen, num_workers=0, memory=0)
    for name, chunk in chunks(reference.build_iter(0)):
        real = chunk["x"][: chunk["x_lengths"]]
        assert np.array_equal(real, audio[name][chunk["chunk_starts"] :][: len(chunk["x"])])
    want = [frozen(reference.build_iter(epoch)) for epoch in (0, 1)]
    for table in (wav, flac, mixed):
        for memory, workers in [(0, 0), (sum(lengths) // 4, 2), (sum(lengths), 3), ("1GiB", 2)]:
            corpus = Corpus({"x": table})
            factory = ChunkIterFactory(corpus, **chosen, num_workers=workers, memory=memory)
            assert [frozen(factory.build_iter(epoch)) for epoch in (0, 1)] == want


def test_what_fits_is_decoded_once_for_all_epochs(tmp_path, decoded):
    factory = ChunkIterFactory(
        Corpus({"x": write_audio(tmp_path, LENGTHS[1:], "flac")[0]}),
        batch_size=4,
        chunk_length=4000,
        chunk_shift_ratio=0.125,
        shuffle=True,
    )
    decoded.clear()
    for epoch in range(3):
        list(factory.build_iter(epoch))
    assert sum(decoded) == sum(LENGTHS[1:])


def test_overlapping_chunks_share_a_decode_when_the_corpus_does_not_fit(tmp_path, decoded):
    corpus = Corpus({"x": write_audio(tmp_path, [40_000] * 60, "flac")[0]})
    chosen = {"chunk_shift_ratio": 0.25, "num_cache_chunks": 128, "memory": "2MB"}
    factory = ChunkIterFactory(corpus, 4, chunk_length=8000, shuffle=True, **chosen)
    decoded.clear()
    delivered = sum(batch["x"].numel() for _, batch in factory.build_iter(0))
    assert sum(decoded) < 0.4 * delivered


@pytest.mark.parametrize("memory", [0, "1GiB"])
def test_only_the_crop_is_decoded(tmp_path, decoded, memory):
    corpus = Corpus({"x": write_audio(tmp_path, [400_000] * 4, "flac")[0]})
    factory = ChunkIterFactory(corpus, 2, chunk_length=32_000, crops=1, shuffle=True, memory=memory)
    decoded.clear()
    assert len(list(factory.build_iter(0))) == 2
    assert sum(decoded) < 4 * 32_000 * 1.3


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts the bytes read")
def test_uncompressed_audio_is_read_without_libsndfile_and_only_where_planned(tmp_path, decoded):
    corpus = Corpus({"x": write_audio(tmp_path, [400_000] * 4)[0]})
    factory = ChunkIterFactory(corpus, 2, chunk_length=8000, crops=2)
    list(factory.build_iter(0))  # which imports what is still lacking
    before = psutil.Process().io_counters().read_chars
    list(factory.build_iter(1))
    read = psutil.Process().io_counters().read_chars - before
    assert decoded == []
    assert 0 <= read - 4 * 2 * 8000 * 2 < 2000  # asking for the count is a read too


@pytest.mark.parametrize("lengths", [[40_000] * 40, [1_600_000]])
@pytest.mark.parametrize(
    ("memory", "most"), [(3_199_999, 0.03), (2_880_000, 0.3), (1_600_000, 0.9)]
)
def test_the_part_that_fits_is_kept(lengths, memory, most):
    decoded = []

    class Stored:
        dtype = np.dtype("i2")

        def __init__(self, length):
            self.shape = (length,)

        def __getitem__(self, span):
            decoded.append(span.stop - span.start)
            return (np.arange(span.start, span.stop) % 30_001).astype(np.int16)

    corpus = Corpus.from_arrays({n: {"x": Stored(x)} for n, x in enumerate(lengths)})  # 3.2 MB
    chosen = {"num_cache_chunks": 16, "memory": memory, "emit_starts": True}
    factory = ChunkIterFactory(corpus, 4, None, 8000, 1, shuffle=True, **chosen)
    list(factory.build_iter(0))
    decoded.clear()
    for _, chunk in chunks(factory.build_iter(1)):
        assert np.array_equal(chunk["x"], (chunk["chunk_starts"] + np.arange(8000)) % 30_001)
    assert 1 - memory / 3_200_000 <= sum(decoded) / sum(lengths) <= most


@pytest.mark.parametrize("suffix", ["wav", "flac"])
@pytest.mark.parametrize("pool", [None, "all"])
def test_memory_is_bounded_by_the_setting_and_not_by_the_recording(tmp_path, suffix, pool):
    corpus = Corpus({"x": write_audio(tmp_path, [16_000_000], suffix)[0]})
    chosen = {"shuffle": True, "memory": "2MB", "num_workers": 1, "num_cache_chunks": pool}
    factory = ChunkIterFactory(corpus, 4, chunk_length=16_000, chunk_shift_ratio=1, **chosen)
    # tracemalloc sees brief peaks, but only the resident size shows the buffers' mapped memory.
    process = psutil.Process()
    before = process.memory_info().rss
    tracemalloc.start()
    try:
        during = [(len(ids), process.memory_info().rss) for ids, _ in factory.build_iter(0)]
        assert tracemalloc.get_traced_memory()[1] < 16_000_000
    finally:
        tracemalloc.stop()
    assert [rows for rows, _ in during] == [4] * 250
    assert max(rss for _, rss in during) - before < 16_000_000  # the recording decodes to 32 MB


@pytest.mark.parametrize("step", [1, 2])
def test_arrays_changed_between_epochs_are_read_again(step):
    array = np.zeros(100)[::step]
    factory = ChunkIterFactory(Corpus.from_arrays({"a": {"x": array}}), 4, chunk_length=4)
    list(factory.build_iter(0))
    array += 1
    assert all(batch["x"].eq(1).all() for _, batch in factory.build_iter(1))


@pytest.mark.parametrize("order", ["C", "F"])  # copied, and decoded
def test_a_second_iterator_never_serves_what_a_changed_file_wrote_over(tmp_path, order):
    for number in range(100):
        np.save(tmp_path / f"{number:03}.npy", np.zeros((8000, 3), np.float32, order))
    chosen = {"num_workers": 0, "on_error": "replace"}
    factory = ChunkIterFactory(Corpus({"x": tmp_path}), 256, None, 32, **chosen)
    one, other = factory.build_iter(0), factory.build_iter(0)
    next(one), next(other), list(one)
    np.save(tmp_path / "099.npy", np.full((8000, 3), 7, np.float32, order))
    assert not any(batch["x"].any() for _, batch in other)
