"""Text comes with its own frames, as it was given, and is never cut from them."""

import pickle

import numpy as np
import pytest
import torch

import seqchunk
from seqchunk import ChunkIterFactory, ConfigError, Corpus, DataError, espnet
from tests.helpers import frozen, ramps, write_audio

TEXTS = ["", "a\nb", "nul\0", ' "é" 語\r\n', "12", "\n", "\ud800 😀", "1.5"]
LENGTHS = [10, 4, 7, 10, 3, 8, 6, 9]
WHOLE = {"chunk_length": "whole"}


def corpus_of(lengths=LENGTHS, texts=TEXTS, keys=(), **part):
    arrays = ramps(lengths)
    for number, fields in enumerate(arrays.values()):
        fields |= {"text": texts[number], "odd": str(number % 2)}
    return Corpus.from_arrays(arrays, {"text": {"type": "text", **dict(keys)}}, **part)


def factory_of(corpus, **settings):
    return ChunkIterFactory(corpus, **{"batch_size": 2, "shuffle": True, **settings})


def assert_whole_with_text(batches, lengths=LENGTHS):
    """Each row is all of the sequence that its first frame names, and has that one's text."""
    seen = []
    for ids, batch in batches:
        sizes = batch["x_lengths"].tolist()
        rows = batch["x"] if batch["x"].ndim == 2 else batch["x"].split(sizes)
        numbers = [int(row[0]) // 100_000 for row in rows]
        assert [name.split("/")[-1] for name in ids] == [f"u{number}" for number in numbers]
        assert sizes == [lengths[number] for number in numbers]
        assert batch["text"] == [TEXTS[number] for number in numbers]
        assert {type(text) for text in batch["text"]} == {str}
        seen += numbers
    assert seen
    return seen


def unchanged(row, _):
    assert isinstance(row["text"], str)
    return row


@pytest.mark.parametrize(
    "settings",
    [
        WHOLE,
        WHOLE | {"fit": "concat", "batch_frames": 20},
        WHOLE | {"fit": "concat", "transform": unchanged},
        WHOLE | {"max_length": 10, "pin_memory": True},
        WHOLE | {"transform": unchanged, "executor": "process", "num_workers": 1},
        {"chunk_length": 10, "short": "pad", "tail": "pad"},
        {"chunk_length": "10-14", "short": "pad", "balance_by": "odd"},
        {"chunk_length": 12, "short": "pad", "crops": 2},
    ],
)
def test_each_row_has_its_text(settings):
    factory = pickle.loads(pickle.dumps(factory_of(corpus_of(), **settings)))
    assert_whole_with_text(factory.loader())


def test_text_follows_selections_and_combinations():
    chosen = Corpus(corpus_of(), exclude=["u0", "u3"])
    both = Corpus.concat({"a": chosen, "b": corpus_of(select={"odd": ["1"]})})
    seen = assert_whole_with_text(factory_of(both, **WHOLE).build_iter(1))
    assert sorted(seen) == [1, 1, 2, 3, 4, 5, 5, 6, 7, 7]
    assert both["b/u3"][1]["text"] == TEXTS[3]
    assert "'text'" in repr(both)


def test_the_trainer_of_transformers_gets_text():
    pytest.importorskip("accelerate")
    loader = factory_of(corpus_of(), **WHOLE).loader()
    texts = [batch["text"] for batch in loader.for_transformers()]
    assert texts == [batch["text"] for _, batch in loader]


@pytest.mark.parametrize(
    "settings", [WHOLE, WHOLE | {"fit": "concat"}, {"chunk_length": 900, "short": "pad"}]
)
def test_a_substitute_is_whole_and_brings_its_text(tmp_path, settings):
    lengths = [100 * length for length in range(1, 10)]
    table, audio = write_audio(tmp_path, lengths)
    (tmp_path / "text").write_text("".join(f"{name} said {name}\n" for name in audio))
    corpus = Corpus({"x": table, "text": {"path": tmp_path / "text", "type": "text"}})
    factory = factory_of(corpus, on_error="replace", **settings)
    (tmp_path / "u2.wav").unlink()
    (tmp_path / "u5.wav").unlink()
    for epoch in range(6):
        for ids, batch in factory.build_iter(epoch):
            assert not {"u2", "u5"} & set(ids)
            assert batch["text"] == [f"said {name}" for name in ids]
            assert batch["x_lengths"].tolist() == [len(audio[name]) for name in ids]


@pytest.mark.parametrize(
    ("settings", "part", "message"),
    [
        ({"chunk_length": 9}, {}, "chunk_length 9 would cut id 'u0' with 10 frames.*max: 9}"),
        ({"chunk_length": 9, "short": "pad", "crops": 1}, {}, "chunk_length 9 would cut"),
        ({"chunk_length": "9-10"}, {}, "chunk_length 9-10 would cut id 'u0'"),
        ({"chunk_length": 10, "short": "repeat"}, {}, "repeat id 'u1' with 4 frames"),
        (WHOLE | {"max_length": 9}, {}, "max_length 9 would crop id 'u0'"),
        (WHOLE | {"fit": "crop"}, {}, "fit: crop would cut id 'u0' .* id 'u1' with 4"),
        (WHOLE, {"regions": "u0,0,10\nu2,1,7"}, "cut id 'u2' with 7 frames to its frames 1 to 7"),
        (WHOLE, {"skip": "u5,7,8"}, "regions or skip would cut id 'u5'"),
    ],
)
def test_cutting_is_refused_unless_the_role_is_whole(tmp_path, settings, part, message):
    part = in_tables(tmp_path, part)
    with pytest.raises(ConfigError, match=f"stream 'text'.*{message}.*type: spans.*role: whole"):
        factory_of(corpus_of(**part), **settings)
    ids, batch = next(
        factory_of(corpus_of(keys={"role": "whole"}, **part), **settings).build_iter(1)
    )
    assert batch["text"] == [TEXTS[int(name[1:])] for name in ids]


def in_tables(folder, part):
    for key, rows in part.items():
        (folder / f"{key}.csv").write_text(f"id,start,end\n{rows}\n")
    return {key: folder / f"{key}.csv" for key in part}


@pytest.mark.parametrize(
    ("settings", "part"),
    [
        (WHOLE, {"regions": "u0,0,10\nu2,0,7"}),
        (WHOLE, {"skip": "u5,0,8"}),
        (WHOLE | {"batch_frames": 9, "batch_size": None}, {"skip": "u5,0,8"}),
        ({"chunk_length": 10, "tail": "pad"}, {"skip": "u5,7,8"}),
        ({"chunk_length": 9, "short": "pad", "batches": [["u1"], ["u2"]]}, {}),
    ],
)
def test_what_cuts_no_row_is_allowed(tmp_path, settings, part):
    corpus = corpus_of(**in_tables(tmp_path, part))
    assert_whole_with_text(factory_of(corpus, **settings).build_iter(1))


def test_equal_lengths_need_no_crop():
    lengths = [5, 8] * 4
    factory = factory_of(corpus_of(lengths), fit="crop", group_by="odd", **WHOLE)
    assert_whole_with_text(factory.build_iter(1), lengths)


def test_the_last_frames_of_a_faster_stream_may_be_lost():
    arrays = {"a": {"x": np.arange(11), "y": np.arange(2), "text": "hello"}}
    corpus = Corpus.from_arrays(arrays, {"y": {"hop": 4}, "text": {"type": "text"}})
    [(_, batch)] = ChunkIterFactory(corpus, batch_size=1, chunk_length=8).build_iter(1)
    assert batch["text"] == ["hello"]


def test_only_a_whole_recording_passes_its_text_to_a_segment(tmp_path):
    table, _ = write_audio(tmp_path, [8000, 8000])
    (tmp_path / "text").write_text("u0 all of it\nu1 too much\nc a part\n")

    def texts(segments, **keys):
        (tmp_path / "segments").write_text(segments)
        audio = {"path": table, "segments": tmp_path / "segments"}
        corpus = Corpus({"x": audio, "text": {"path": tmp_path / "text", "type": "text", **keys}})
        return [fields["text"] for _, fields in corpus]

    assert texts("a u0 0 1\nc u1 0 0.5\n") == ["all of it", "a part"]
    with pytest.raises(ConfigError, match=r"recording 'u1'.*id 'b' is 4000 of its 8000 frames"):
        texts("a u0 0 1\nb u1 0 0.5\n")
    assert texts("a u0 0 1\nb u1 0 0.5\n", role="whole") == ["all of it", "too much"]


def test_a_state_notices_other_text():
    batches = factory_of(corpus_of(), **WHOLE).build_iter(1)
    next(batches)
    state = batches.state_dict()
    assert frozen(factory_of(corpus_of(), **WHOLE).resume(state)) == frozen(batches)
    moved_line_feed = ["\na", "b", *TEXTS[2:]]
    with pytest.raises(ConfigError, match="stream text"):
        factory_of(corpus_of(texts=moved_line_feed), **WHOLE).resume(state)


def test_arrays_give_text_only_when_told():
    given = ["é".encode(), np.str_("b"), np.array("c"), None, float("nan"), b"\xff", "g", "h"]
    corpus = corpus_of(texts=given)
    assert [corpus[number][1]["text"] for number in range(3)] == ["é", "b", "c"]
    assert corpus.classes("odd") == ["0", "1"]
    for name in "u3", "u4", "u5":
        with pytest.raises(DataError, match=f"id '{name}', stream 'text' .* is no text"):
            corpus[name]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: corpus_of(keys={"role": "random"}), "only role is whole"),
        (lambda: corpus_of(keys={"role": "crop"}), "no frames to crop"),
        (lambda: corpus_of(keys={"hop": 2}), "hop does not apply to text"),
        (lambda: corpus_of().classes("text"), "'text' is of type text.*type: label"),
        (lambda: factory_of(corpus_of(), group_by="text", **WHOLE), "group_by needs a label"),
        (lambda: factory_of(corpus_of(), balance_by="text", **WHOLE), "balance_by needs a label"),
        (lambda: espnet.ChunkIterFactory(corpus_of(), 2, [["u0"]], 10), "only numbers"),
        (
            lambda: Corpus.concat({"a": corpus_of(), "b": corpus_of(keys={"role": "whole"})}),
            "the role of stream 'text'",
        ),
    ],
)
def test_what_has_no_meaning_for_text_is_refused(make, message):
    with pytest.raises(ConfigError, match=message):
        make()


def test_factories_of_key_batches_pass_text_on():
    [(_, batch)] = seqchunk.SequenceIterFactory(corpus_of(), [["u4", "u7"]]).build_iter(1)
    assert batch["text"] == ["12", "1.5"]
    assert isinstance(batch["x"], torch.Tensor)
    [samples] = espnet.SequenceIterFactory(corpus_of(), [["u1"]], collate_fn=list).build_iter(1)
    assert samples[0][1]["text"] == "a\nb"
