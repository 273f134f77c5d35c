import numpy as np
import pytest
import soundfile
import torch
import yaml

from seqchunk import ConfigError, Corpus, DataError
from seqchunk.espnet import ChunkIterFactory, from_config
from tests.espnet.common import alone, plain, ramps

TABLES = [["wav.scp", "speech", "sound"], ["f.scp", "f", "npy"], ["i.scp", "i", "npy"]]
KEYS = ["u4", "u0", "u5", "u2", "u1"]


@pytest.fixture(autouse=True)
def dataset(tmp_path, monkeypatch):
    """Writes the files, and gives the samples as ESPnet's dataset would."""
    monkeypatch.chdir(tmp_path)
    samples, random = {}, np.random.default_rng(0)
    for key, length in zip([f"u{n}" for n in range(6)], [30, 41, 19, 25, 50, 33], strict=True):
        floats, ints = random.uniform(-1, 1, length), np.arange(length, dtype="i2")
        soundfile.write(f"{key}.wav", floats, 8000)
        np.save(f"{key}f.npy", floats)
        np.save(f"{key}i.npy", ints)
        speech = soundfile.read(f"{key}.wav", dtype="float32")[0]
        samples[key] = key, {"speech": speech, "f": floats.astype("f4"), "i": ints.astype("i8")}
    for table, end in ("wav.scp", ".wav"), ("f.scp", "f.npy"), ("i.scp", "i.npy"):
        (tmp_path / table).write_text("".join(f"{key} {key}{end}\n" for key in samples))
    (tmp_path / "shape").write_text("".join(f"{key} 9,1\n" for key in KEYS))
    return samples


def write(text="", **changes):
    config = {
        "batch_size": 5,
        "valid_batch_size": 2,
        "chunk_length": "6,8",
        "num_cache_chunks": 9,
        "num_iters_per_epoch": 4,
        "seed": 3,
        "num_workers": 0,
        "train_data_path_and_name_and_type": TABLES,
        "valid_data_path_and_name_and_type": TABLES,
        "train_shape_file": ["shape"],
    }
    with open("config.yaml", "w") as file:
        file.write(yaml.dump(config | changes) + text)
    return "config.yaml"


@pytest.mark.parametrize(("rank", "size"), [(0, 3), (1, 2)])
def test_ranks_share_the_keys_the_batch_and_the_cache(dataset, rank, size):
    keys = alone(KEYS[rank::2])
    expected = plain(ChunkIterFactory(dataset, size, keys, "6,8", 0.5, 4, 4, 3, True).build_iter(2))
    got = list(from_config(write(), rank=rank, world_size=2).build_iter(2))
    assert plain(got) == expected
    assert [x.dtype for x in got[0][1].values()] == [torch.float32, torch.float32, torch.int64]


def test_the_ranks_are_those_of_the_job_unless_they_are_given(monkeypatch):
    whole = plain(from_config(write()).build_iter(2))
    share = plain(from_config(write(), rank=1, world_size=2).build_iter(2))
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    for given in {}, {"world_size": 2}, {"rank": 1}:
        assert plain(from_config(write(), **given).build_iter(2)) == share
    assert plain(from_config(write(), world_size=1).build_iter(2)) == whole != share


def test_validation_is_whole_and_in_order_from_any_form_of_data(dataset):
    expected = plain(
        ChunkIterFactory(dataset, 2, alone(dataset), "6,8", 0.5, 9, seed=3).build_iter(1)
    )
    streams = {name: path for path, name, _ in TABLES}
    as_on_a_command_line = [",".join(table) for table in TABLES]
    for data in None, dataset, TABLES, as_on_a_command_line, streams, Corpus(streams):
        assert plain(from_config(write(), data, "valid").build_iter(1)) == expected


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert plain(from_config(f"~/{write()}").build_iter(1)) == plain(
        from_config(write()).build_iter(1)
    )


def test_the_state_of_rank_0_resumes_every_rank_of_the_same_world():
    batches = from_config(write(), world_size=2).build_iter(1)
    next(batches)
    other = from_config(write(), rank=1, world_size=2)
    assert plain(other.resume(batches.state_dict())) == plain(other.build_iter(1))[1:]
    with pytest.raises(ConfigError, match="world_size was 2 and is now 1"):
        from_config(write()).resume(batches.state_dict())


def test_saved_configs_are_large_and_tagged_and_nothing_in_them_runs(tmp_path):
    expected = plain(from_config(write()).build_iter(1))
    text = "model: !!python/object/apply:os.mkdir [ran]\ntoken_list:\n"
    text += "".join(f"- a_rather_long_token_{n}\n" for n in range(60_000))
    write(text, train_data_path_and_name_and_type=list(map(tuple, TABLES)), chunk_default_fs="none")
    path = tmp_path / "config.yaml"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert plain(from_config(path).build_iter(1)) == expected
    with pytest.raises(ConfigError, match=r"config\.yaml, line \d+.*os\.mkdir"):
        from_config(write("seed: !!python/object/apply:os.mkdir [ran]\n"))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("key", [{"preprocessor": "enh"}, {"use_preprocessor": True}])
def test_it_says_that_a_preprocessor_is_not_run(dataset, caplog, key):
    from_config(write(**key), dataset)
    from_config(write(preprocessor=None))
    assert not caplog.messages
    from_config(write(**key))
    assert "no preprocessor is run" in caplog.text and "ESPnetDataset" in caplog.text


def test_a_missing_shape_file_is_passed_over_only_for_other_data(dataset, caplog):
    path = write(train_shape_file=["gone"])
    got = plain(from_config(path, dataset).build_iter(1))
    assert "gone is missing" in caplog.text
    with pytest.raises(DataError, match="cannot read gone"):
        from_config(path)
    assert got == plain(from_config(write(train_shape_file=[])).build_iter(1))


@pytest.mark.parametrize(
    ("changes", "arguments", "words"),
    [
        ({"iterator_type": "sequence"}, {}, "iterator_type"),
        ({"valid_iterator_type": "sequence"}, {"mode": "valid"}, "valid_iterator_type"),
        ({"iterator_type": "category_chunk", "batch_type": "catpow"}, {}, "batch_type: 'catpow'"),
        ({"multiple_iterator": True}, {}, "MultipleIterFactory"),
        ({"train_data_path_and_name_and_type": []}, {}, "pass data"),
        ({"train_data_path_and_name_and_type": [["t", "c", "text"]]}, {}, "'text'.*enrolment"),
        ({"train_data_path_and_name_and_type": TABLES * 2}, {}, "each name once"),
        ({}, {"mode": "test"}, "mode"),
        ({}, {"rank": 1}, "rank"),
        ({}, {"world_size": 6}, "batch_size, which all ranks share"),
        ({"batch_size": 8}, {"world_size": 6}, "5 sequences for 6 ranks"),
        ({"text": "a: [1\n"}, {}, "line"),
        ({"text": "a: " + "[" * 200 + "]" * 200}, {}, "nested deeper"),
    ],
)
def test_mistakes_are_named(changes, arguments, words):
    with pytest.raises(ConfigError, match=words):
        from_config(write(**changes), **arguments)


@pytest.mark.parametrize(
    ("lengths", "world_size", "changes"),
    [
        ([30] * 4, 2, {}),
        ([30, 60, 9, 9], 1, {}),
        ([30, 60, 30, 60], 2, {}),
        ([30] * 5, 2, {}),
        ([30] * 5, 2, {"num_iters_per_epoch": 3}),
        ([30] * 4, 2, {"batch_size": 3}),
        ([30] * 4, 2, {"chunk_length": "4-20"}),
    ],
)
def test_uneven_ranks_are_warned_of(caplog, lengths, world_size, changes):
    usual = {"batch_size": 2, "chunk_length": 6, "num_iters_per_epoch": None}
    path, corpus = (
        write(**usual | changes, train_shape_file=[]),
        Corpus.from_arrays(ramps(*lengths)),
    )
    ranks = [from_config(path, corpus, "train", rank, world_size) for rank in range(world_size)]
    uneven = any(len({len(rank.build_iter(epoch)) for rank in ranks}) > 1 for epoch in (1, 2, 3))
    assert ("different numbers of steps" in caplog.text) == uneven
