"""The pinned cases by name. Each is small, so that a deliberate change touches few of them."""

import random
from dataclasses import replace

import numpy as np
import torch

import seqchunk
from tests.pins import corpora
from tests.pins.corpora import HOP
from tests.pins.kinds import Batches, Facts, Looped, Lossy, Recipe, Resumed

CASES = {}
TWO_EPOCHS = (1, 2)
SPEAKER = {"path": "speech", "type": "label", "level": 0}
ROOM = {"path": "rooms.txt", "type": "label"}
FEATURES = {"path": "features", "hop": HOP}
NOISE = {"path": "noise", "role": "random"}
RIR = {"path": "rirs", "role": "random", "length": "whole"}
EVERY_FRAME = {"short": "pad", "tail": "pad", "drop_last": False}


def add(name, case):
    assert name not in CASES, name
    CASES[name] = case


def recipe(writer, transform=None, **keys):
    """Gives a shuffled recipe whose batches tell where their chunks start."""
    defaults = {"batch_size": 8, "chunk_length": 400, "shuffle": True}
    if "chunk_shift" not in keys:
        defaults["chunk_shift_ratio"] = 1
    settings = {"emit_starts": True, "transform": transform}
    return Recipe(writer, defaults | keys, settings=settings)


def add_recipe(name, writer, epochs=(1,), inexact=(), **keys):
    add(name, Batches(recipe(writer, **keys), epochs, inexact))


def add_speech(name, streams=None, **keys):
    """Adds a case over the main corpus, with these streams after its audio."""
    data = {"speech": "speech"} | (streams or {})
    add_recipe(name, corpora.speech, data=data, **keys)


def add_crowd(name, **keys):
    """Adds a case over the corpus of many short sequences in a dozen classes."""
    labels = {name: {"path": f"{name}s.txt", "type": "label"} for name in ("label", "side")}
    defaults = {"chunk_length": 16, "batch_size": 16}
    add_recipe(name, corpora.crowd, data={"x": "x"} | labels, **defaults | keys)


def add_conf():
    split = ["diarization", "enhancement", "music_separation", "separation", "sleep_staging"]
    split += ["recognition", "speaker", "tokens", "vocoder"]
    unsplit = ["codec", "diarization_lhotse", "forecasting", "mixed_rates", "pretraining", "robot"]
    unsplit += ["long_form", "sensor", "sound_events", "target_speaker"]
    inexact = {
        "codec": ("audio",),
        "enhancement": ("wet", "other", "noise", "mixture"),
        "speaker": ("speech", "noise"),
    }
    for name in split + unsplit:
        is_endless = name in ("codec", "pretraining")
        settings = {"steps_per_epoch": 2} if is_endless else {}
        train = Recipe(getattr(corpora, f"conf_{name}"), name, settings=settings)
        add(f"conf/{name}", Batches(train, TWO_EPOCHS, inexact.get(name, ())))
        if name in split:
            valid = replace(train, split="valid")
            add(f"conf/{name}-valid", Batches(valid, inexact=inexact.get(name, ())))


def add_orders():
    orders = {
        "shuffled": {"epochs": (0, 1, 2)},
        "unshuffled": {"shuffle": False, "epochs": TWO_EPOCHS},
        "another-seed": {"seed": 7},
        "half-overlap": {"chunk_shift_ratio": 0.5},
        "gaps": {"chunk_shift_ratio": 1.5},
        "shift-in-frames": {"chunk_shift": 11},
        "small-cache": {"num_cache_chunks": 32, "chunk_shift": 5},
        "small-cache-with-range": {"num_cache_chunks": 32, "chunk_length": "8-20"},
        "whole-cache": {"num_cache_chunks": "all"},
        "length-list": {"chunk_length": "10-12,30"},
        "length-range": {"chunk_length": "10-60", "batch_size": 8, "epochs": TWO_EPOCHS},
        "length-range-unshuffled": {"chunk_length": "10-60", "batch_size": 8, "shuffle": False},
        "length-range-kept-whole": {"chunk_length": "10-30", "drop_last": False},
        "short-pad": {"short": "pad"},
        "short-repeat": {"short": "repeat"},
        "tail-pad": {"tail": "pad"},
        "tail-overlap": {"tail": "overlap"},
        "every-frame": EVERY_FRAME,
        "crops": {"crops": 2, "epochs": TWO_EPOCHS},
        "crops-with-range": {"crops": 2, "chunk_length": "10-30"},
        "crops-unshuffled": {"crops": 3, "shuffle": False},
        "one-centred-crop": {"crops": 1, "shuffle": False},
        "some-sequences": {"num_samples_per_epoch": 40, "epochs": (0, 1, 2)},
        "fixed-steps": {"steps_per_epoch": 7, "epochs": (0, 1, 3)},
        "fixed-steps-with-range": {"steps_per_epoch": 7, "chunk_length": "10-30", "epochs": (3,)},
        "own-batches": {"batches": [[key] for key in range(60, 20, -1)]},
        "group-by": {"group_by": "side", "epochs": TWO_EPOCHS},
        "group-by-kept-whole": {"group_by": "label", "drop_last": False},
        "no-workers-or-memory": {"num_workers": 0, "memory": 0},
    }
    for name, keys in orders.items():
        add_crowd(f"order/{name}", **keys)


def add_balance():
    variants = {
        "plain": {"epochs": TWO_EPOCHS},
        "unshuffled": {"shuffle": False},
        "more-classes-than-rows": {"batch_size": 8, "crops": 1},
        "chunks-per-class": {"chunks_per_class": 4, "crops": 1},
        "with-range": {"chunk_length": "16-40"},
        "with-range-and-crops": {"chunk_length": "10-40", "crops": 1},
        "with-range-per-class": {"chunk_length": "10-40", "crops": 1, "chunks_per_class": 4},
        "with-groups": {"group_by": "side", "crops": 1},
        "small-cache": {"num_cache_chunks": 32, "chunk_shift": 8, "steps_per_epoch": 12},
        "fixed-steps": {"steps_per_epoch": 5, "epochs": (0, 9)},
        "second-of-two-ranks": {"batch_size": 8, "rank": 1, "world_size": 2, "crops": 1},
    }
    for name, keys in variants.items():
        add_crowd(f"balance/{name}", balance_by="label", **keys)
        add_crowd(f"weights/{name}", balance_by="label", weights={0: 2, 20: 0, 50: 1.5}, **keys)


def add_whole_sequences():
    whole = {"chunk_length": "whole", "chunk_shift_ratio": 0.5, "batch_size": None}
    whole["batch_frames"] = 300
    variants = {
        "pad": {"epochs": TWO_EPOCHS},
        "crop": {"fit": "crop"},
        "concat": {"fit": "concat"},
        "unshuffled": {"shuffle": False, "max_length": 30},
        "max-length": {"max_length": 30, "batch_size": 12},
        "no-limit": {"batch_frames": None, "batch_size": 8},
        "small-cache": {"num_cache_chunks": 20},
        "groups": {"group_by": "side"},
        "weights": {"balance_by": "side", "fit": "crop"},
        "second-of-seven-ranks": {"rank": 1, "world_size": 7},
        "kept-on-seven-ranks": {"rank": 6, "world_size": 7, "drop_last": False},
        "concat-on-three-ranks": {"rank": 2, "world_size": 3, "fit": "concat"},
    }
    for name, keys in variants.items():
        add_crowd(f"whole/{name}", **whole | keys)


def add_ranks():
    variants = {
        "plain": {},
        "kept-whole": {"drop_last": False, "chunk_length": "14-18"},
        "fixed-steps": {"steps_per_epoch": 5, "epochs": (2,)},
    }
    for name, keys in variants.items():
        for rank in range(3):
            add_crowd(f"ranks/{name}-{rank}-of-3", batch_size=6, rank=rank, world_size=3, **keys)


def add_roles():
    crop = {"path": "enroll", "role": "crop", "length": 500}
    margin = {"path": "speech", "margin": [120, 80]}
    add_speech("roles/hop", {"features": FEATURES})
    add_speech("roles/hop-with-times", {"features": FEATURES}, chunk_length="40ms-70ms")
    add_speech("roles/uneven-lengths", {"features": {"path": "uneven", "hop": HOP}})
    add_speech("roles/whole", {"vector": {"path": "vectors", "role": "whole"}})
    add_speech("roles/whole-padded", {"words": {"path": "words", "role": "whole", "pad_value": -1}})
    add_speech("roles/crop", {"enroll": crop}, epochs=TWO_EPOCHS)
    add_speech("roles/two-crops", {"enroll": crop, "again": crop | {"length": "30ms"}})
    add_speech("roles/crop-unshuffled", {"enroll": crop}, shuffle=False)
    add_speech("roles/crop-padded", {"enroll": crop}, short="pad")
    add_speech("roles/crop-repeated", {"enroll": crop}, short="repeat")
    add_speech("margins/zeros", {"speech": margin})
    add_speech("margins/edge", {"speech": margin | {"pad_value": "edge"}}, **EVERY_FRAME)
    add_speech("margins/repeated", {"speech": margin}, short="repeat")
    add_speech("margins/with-hop", {"features": FEATURES | {"margin": ["10ms", 1]}})
    add_speech("margins/within-regions", {"speech": margin}, regions="regions.csv", skip="skip.csv")
    add_speech("padding/value", {"features": FEATURES | {"pad_value": -5}}, **EVERY_FRAME)
    add_speech("padding/edge", {"features": FEATURES | {"pad_value": "edge"}}, **EVERY_FRAME)


def add_random_streams():
    other = {"path": "speech", "role": "random"}
    labels = {"speaker": SPEAKER, "room": ROOM}
    wide = {"path": "wide_noise", "role": "random"}
    add_speech("random/noise", {"noise": NOISE}, epochs=TWO_EPOCHS)
    add_speech("random/unshuffled", {"noise": NOISE}, shuffle=False, epochs=TWO_EPOCHS)
    add_speech("random/two-streams", {"noise": NOISE, "more": NOISE | {"length": "20ms"}})
    add_speech("random/whole", {"rir": RIR})
    add_speech("random/with-range", {"noise": NOISE}, chunk_length="300-600")
    add_speech("random/arrays", {"features": {"path": "features", "role": "random", "length": 9}})
    add_speech("random/resampled", {"noise": wide}, inexact=("noise",))
    add_speech("random/same", labels | {"other": other | {"same": "speaker"}})
    add_speech("random/different", labels | {"other": other | {"different": "speaker"}})
    both = other | {"same": "room", "different": "speaker"}
    add_speech("random/same-and-different", labels | {"other": both})
    add_speech("random/without-excluded", labels | {"other": both}, exclude={"speaker": ["cy"]})
    add_recipe(
        "random/at-each-rate",
        corpora.lossless,
        data={"audio": {"path": "mixed", "channel": 0}, "noise": NOISE},
        chunk_length="100ms",
        batch_size=3,
        inexact=("noise",),
    )


ADD = {"add": "noise", "to": "speech", "snr": [0, 15]}
REVERB = {"reverb": "rir", "to": "speech"}
GAIN = {"gain": [-6, 6], "to": "speech"}
CHAIN = [
    REVERB | {"into": "mixed", "chance": 0.5},
    ADD | {"to": "mixed", "chance": 0.7},
    GAIN | {"to": ["speech", "noise", "mixed"]},
]


def add_augment():
    def add_steps(name, streams, steps, **keys):
        inexact = ("speech", "noise", "mixed")
        add_speech(f"augment/{name}", streams, augment=steps, inexact=inexact, **keys)

    noise, rir = {"noise": NOISE}, {"rir": RIR}
    stereo = {"speech": "stereo"}
    margin = {"speech": {"path": "speech", "margin": [80, 40]}, "noise": NOISE | {"length": 520}}
    add_steps("add", noise, [ADD], epochs=TWO_EPOCHS)
    add_steps("add-fixed-snr", noise, [ADD | {"snr": 10}])
    add_steps("add-by-chance", noise, [ADD | {"snr": 10, "chance": 0.5}])
    add_steps("add-into", noise, [ADD | {"into": "mixed"}])
    add_steps("add-padded", noise, [ADD], **EVERY_FRAME)
    add_steps("add-with-margin", margin, [ADD])
    add_steps("add-aligned", {"noise": {"path": "stereo", "channel": 1}}, [ADD])
    add_steps("gain", {}, [GAIN], epochs=TWO_EPOCHS)
    add_steps("gain-by-chance", {}, [GAIN | {"gain": 3, "chance": 0.3}])
    add_steps("gain-shared", noise, [GAIN | {"to": ["speech", "noise"]}])
    add_steps("gain-twice", {}, [GAIN, GAIN | {"into": "mixed"}])
    add_steps("reverb", rir, [REVERB])
    add_steps("reverb-by-chance", rir, [REVERB | {"chance": 0.5, "into": "mixed"}])
    add_steps("reverb-shared", rir | noise, [REVERB | {"to": ["speech", "noise"]}])
    add_steps("reverb-padded", rir, [REVERB], **EVERY_FRAME)
    add_steps("reverb-mono-on-stereo", stereo | rir, [REVERB])
    add_steps("reverb-stereo", stereo | {"rir": RIR | {"path": "stereo_rirs"}}, [REVERB])
    add_steps("chain", noise | rir, CHAIN, epochs=TWO_EPOCHS)
    add_steps("chain-unshuffled", noise | rir, CHAIN, shuffle=False)
    add_steps("chain-on-second-rank", noise | rir, CHAIN, batch_size=4, rank=1, world_size=2)
    add_steps("before-transform", noise, [ADD], transform=reverse_and_draw)


def reverse_and_draw(chunk, rng):
    """Takes the generator's raw bits, since numpy may change what its methods return."""
    first_key = next(iter(chunk))
    chunk[first_key] = chunk[first_key][::-1]
    chunk["drawn"] = int(rng.bit_generator.random_raw()) >> 1
    return chunk


def add_transforms():
    variants = {
        "shuffled": {"epochs": TWO_EPOCHS},
        "unshuffled": {"shuffle": False, "epochs": TWO_EPOCHS},
        "padded": EVERY_FRAME,
        "on-second-rank": {"batch_size": 4, "rank": 1, "world_size": 2},
        "in-a-process": {"executor": "process", "num_workers": 1},
    }
    for name, keys in variants.items():
        add_speech(f"transform/{name}", transform=reverse_and_draw, **keys)


def add_parts():
    labels = {"speaker": SPEAKER, "room": ROOM}
    kinds = {"path": "regions.csv", "label": "kind"}
    parts = {
        "select-ids": {"select": ["di/11", "ann/02", "ann/08"]},
        "select-file": {"select": "chosen.lst"},
        "select-labels": {"select": {"speaker": ["ann", "bo"], "room": ["hall"]}},
        "exclude-file": {"exclude": "chosen.lst"},
        "exclude-labels": {"exclude": {"speaker": ["di"], "room": ["booth"]}},
        "regions": {"regions": "regions.csv", "epochs": TWO_EPOCHS},
        "regions-padded": {"regions": "regions.csv", **EVERY_FRAME},
        "regions-cropped": {"regions": "regions.csv", "crops": 2},
        "regions-widened": {"regions": kinds | {"margin": [80, "10ms"]}},
        "regions-selected": {"regions": kinds, "select": {"kind": ["late"]}},
        "regions-grouped": {"regions": kinds, "group_by": "kind"},
        "skip-spans": {"skip": "skip.csv"},
    }
    for name, keys in parts.items():
        add_speech(f"parts/{name}", labels, batch_size=4, **keys)
    add_speech("balance/regions", labels, regions=kinds, balance_by="kind")
    data = {"audio": "audio", "values": {"path": "values", "hop": HOP}}
    silence = {"silence": -50, "length": "25ms"}
    for name, skip in {"nan": "nan", "silence": silence, "both": ["nan", silence]}.items():
        add_recipe(f"parts/skip-{name}", corpora.gaps, data=data, skip=skip, chunk_length=200)

    splits = {"valid": {"select": {"speaker": ["cy", "di"]}, "exclude": None, "shuffle": False}}
    data = {"speech": "speech", "speaker": SPEAKER}
    train = recipe(corpora.speech, data=data, exclude={"speaker": ["cy", "di"]}, splits=splits)
    add("parts/split-train", Batches(train))
    add("parts/split-valid", Batches(replace(train, split="valid")))


def add_corpora():
    talk = {"data": {"audio": "speech"}, "exclude": "chosen.lst"}
    music = {"data": {"audio": "music"}}
    stereo = {"data": {"audio": "stereo"}}
    by_weight = {"balance_by": "corpus", "weights": {"talk": 3}}
    own_noise = {
        "talk": {"data": {"audio": "speech", "noise": NOISE}},
        "music": {"data": {"audio": "music", "noise": NOISE | {"path": "enroll"}}},
    }
    variants = {
        "by-size": {},
        "equal-shares": {"balance_by": "corpus"},
        "weighted": by_weight | {"epochs": TWO_EPOCHS},
        "weighted-with-range": by_weight | {"chunk_length": "300-700"},
        "weighted-fixed-steps": by_weight | {"steps_per_epoch": 5, "epochs": (0, 4)},
        "weighted-unlike": by_weight | {"corpora": {"talk": talk, "stereo": stereo}},
        "one-selected": {"select": {"corpus": ["music"]}},
        "shared-noise": {"data": {"noise": NOISE}},
        "own-noise": {"corpora": own_noise},
    }
    for name, keys in variants.items():
        both = {"corpora": {"talk": talk, "music": music}}
        add_recipe(f"corpora/{name}", corpora.speech, **both | keys)


def add_replacements():
    def add_damaged(name, data, **keys):
        keys = {"on_error": "replace", "chunk_length": 1000} | keys
        add_recipe(name, corpora.damaged, data=data, **keys)

    speech = {"speech": {"path": "speech", "lengths": "lengths.txt"}}
    noise = {"noise": NOISE | {"lengths": "lengths.txt"}}
    labelled = speech | {"speaker": SPEAKER}
    add_damaged("replace/left-out-at-opening", {"speech": "speech", "noise": NOISE})
    add_damaged("replace/chunks", speech, epochs=TWO_EPOCHS)
    add_damaged("replace/with-range", speech, chunk_length="800-1200")
    add_damaged("replace/in-the-group", labelled, group_by="speaker")
    add_damaged("replace/in-the-weighted-class", labelled, balance_by="speaker", weights={"b": 2})
    add_damaged("replace/noise", {"speech": "sound"} | noise)
    add_damaged("replace/chunks-and-noise", speech | noise)
    add_damaged("replace/with-transform", labelled, transform=reverse_and_draw)
    add_damaged("replace/on-second-rank", labelled, batch_size=4, rank=1, world_size=2)
    add_damaged("balance/replaced-in-the-class", labelled, balance_by="speaker")


def add_audio_formats():
    def add_audio(name, stream, **keys):
        keys = {"batch_size": 4, "chunk_length": "80ms"} | keys
        add_recipe(f"audio/{name}", corpora.lossless, data={"audio": stream}, **keys)

    for kind in corpora.LOSSLESS_KINDS:
        add_audio(kind.lower(), f"{kind}s")
    add_audio("one-channel", {"path": "PCM_16.wavs", "channel": 1})
    add_audio("swapped-channels", {"path": "PCM_16.flacs", "channel": [1, 0]})
    add_audio("mean-of-channels", {"path": "PCM_24.wavs", "channel": "mean"}, inexact=("audio",))
    add_audio("mixed-rates", "mixed", drop_last=False)
    for rate in (8000, 24000):
        resampled = {"path": "mixed", "sample_rate": rate, "channel": "mean"}
        add_audio(f"resampled-to-{rate}", resampled, inexact=("audio",), **EVERY_FRAME)

    def lossy(writer, **stream):
        data = {"audio": {"path": "audio"} | stream}
        return recipe(writer, data=data, chunk_length="400ms", batch_size=4)

    for writer in (corpora.mp3, corpora.vorbis, corpora.opus, corpora.m4a):
        add(f"lossy/{writer.__name__}", Lossy(lossy(writer)))
    for writer in (corpora.opus, corpora.m4a):
        add(f"lossy/{writer.__name__}-fast", Lossy(lossy(writer, seek="fast"), tolerance=0.1))
    add("lossy/mp3-resampled", Lossy(lossy(corpora.mp3, sample_rate=8000), 1e-3, rate=8000))


def add_array_formats():
    def add_arrays(name, writer, data, **keys):
        add_recipe(f"arrays/{name}", writer, data=data, chunk_length=8, batch_size=4, **keys)

    streams = {
        "npy-half": "half",
        "npy-big-endian": "big_endian",
        "npy-fortran": "fortran",
        "npy-time-last": {"path": "time_last", "time_axis": -1},
        "npy-bool": "flags",
        "raw": {"path": "raw/*.bin", "type": "raw", "dtype": "uint16"},
        "kaldi-float": "float.scp",
        "kaldi-double": "double.scp",
        "kaldi-integer": "integer.scp",
        "kaldi-range": "range.scp",
    }
    for name, stream in streams.items():
        add_arrays(name, corpora.arrays, {"x": stream})
    add_arrays("kaldi-compressed", corpora.arrays, {"x": "compressed.scp"}, inexact=("x",))
    for writer, store in {corpora.hdf5: "store.h5", corpora.zarr: "store.zarr"}.items():
        data = {name: f"{store}:data/{{id}}/{name}" for name in ("state", "action")}
        add_arrays(writer.__name__, writer, data)
    columns = {"x": {"path": "recordings", "field": ["az", "ax"]}}
    add_arrays("parquet-columns", corpora.parquet, columns)
    add_speech("arrays/text-int", {"y": {"path": "alignments.txt", "type": "text_int", "hop": HOP}})


def add_tables():
    def columns(path, audio="wav", prefix=""):
        return {
            "audio": {"path": path, "field": audio},
            "speaker": {"path": path, "field": f"{prefix}speaker", "type": "label"},
            "score": {"path": path, "field": f"{prefix}mos", "type": "number"},
        }

    ordered = columns("table.csv")
    ordered["speaker"]["classes"] = ["zoe", "unheard", "mo", "al"]
    tables = {
        "csv": columns("table.csv"),
        "tsv": columns("table.tsv"),
        "gzipped-csv": columns("table.csv.gz"),
        "jsonl": columns("table.jsonl"),
        "given-classes": ordered,
        "tar-shards": columns("shards/{0..1}.tar", "flac", "json."),
        "list-of-files": {"audio": "files.txt"},
        "glob": {"audio": "clips/c[0-3].flac"},
        "kaldi-with-lengths": {"audio": {"path": "wav.scp", "lengths": "lengths.txt"}},
        "nemo": {"audio": "nemo.json", "speaker": {"path": "nemo.json", "type": "label"}},
    }
    for name, data in tables.items():
        add_recipe(f"tables/{name}", corpora.tables, data=data, batch_size=4)
    add_recipe("tables/parquet", corpora.parquet, data=columns("table.parquet", "audio"))


def add_spans():
    def add_meetings(name, data, **keys):
        keys = {"chunk_length": "150ms", "batch_size": 4} | keys
        add_recipe(f"spans/{name}", corpora.meetings, data={"audio": "audio"} | data, **keys)

    turns = {"path": "turns.rttm", "hop": 80}
    events = {"path": "events.tsv", "type": "events", "hop": 80}
    segments = {"path": "audio", "segments": "segments"}
    cuts = {
        "audio": "cuts.jsonl.gz",
        "turns": {"path": "cuts.jsonl.gz", "type": "rttm", "hop": 80},
        "speaker": {"path": "cuts.jsonl.gz", "field": "supervisions.1.speaker", "type": "label"},
    }
    add_meetings("rttm", {"turns": turns})
    add_meetings("rttm-within-uem", {"turns": turns}, regions="all.uem", **EVERY_FRAME)
    add_meetings("events", {"events": events})
    add_meetings("events-given-classes", {"events": events | {"classes": ["s2", "s0", "s1"]}})
    add_meetings("kaldi-segments", {"audio": segments, "room": ROOM})
    add_meetings("segments-of-one-recording", {"audio": segments}, select=["m1"])
    add_meetings("segments-from-a-table", {"audio": segments | {"segments": "spans.csv"}})
    add_meetings("lhotse-cuts", cuts)
    add_meetings("lhotse-recordings", {"audio": "recordings.jsonl"})


def in_memory(count=30):
    """Gives samples of unequal lengths, with a number and a text."""
    generator = np.random.RandomState(1)
    samples = {}
    for number in range(count):
        frames = generator.randint(6, 60)
        samples[f"s{number}"] = {
            "x": generator.randint(1000, size=(frames, 2), dtype=np.int32),
            "number": number % 3,
            "text": "ab"[number % 2],
        }
    return samples


class Drawing:
    """A plain dataset that draws from each of the generators that seqchunk seeds."""

    def __len__(self):
        return 12

    def __getitem__(self, index):
        return {
            "x": np.random.randint(1000, size=30 + index, dtype=np.int64),
            "python": random.random(),
            "torch": int(torch.randint(1000, ())),
        }


def collate_with_lengths(samples):
    ((name, fields),) = samples
    frames = torch.from_numpy(fields["x"])
    batch = {"x": frames[None], "x_lengths": torch.tensor([len(frames)]), "first": frames[:1]}
    return [name], batch


def chunked(make_dataset, **settings):
    defaults = {"batch_size": 8, "chunk_length": 12, "chunk_shift_ratio": 1, "shuffle": True}
    defaults |= {"num_workers": 0, "emit_starts": True}
    return lambda site: seqchunk.ChunkIterFactory(make_dataset(), **defaults | settings)


def add_plain_datasets():
    variants = {
        "shuffled": {},
        "unshuffled": {"shuffle": False},
        "length-range": {"chunk_length": "8-30"},
        "small-cache": {"num_cache_chunks": 16, "chunk_length": "10,14"},
        "every-frame": EVERY_FRAME,
        "short-repeat": {"short": "repeat", "tail": "overlap"},
        "crops": {"crops": 2},
        "group-by": {"group_by": "number"},
        "some-sequences": {"num_samples_per_epoch": 20},
        "fixed-steps": {"steps_per_epoch": 11},
        "own-batches": {"batches": [[f"s{number}"] for number in range(25, 5, -1)]},
        "second-of-two-ranks": {"rank": 1, "world_size": 2},
        "transform": {"transform": reverse_and_draw},
        "in-threads": {"executor": "thread", "num_workers": 2},
    }
    for name, settings in variants.items():
        epochs = TWO_EPOCHS if name in ("shuffled", "some-sequences", "fixed-steps") else (1,)
        add(f"plain/{name}", Batches(chunked(in_memory, **settings), epochs))

    def with_ids():
        return [(name, fields) for name, fields in in_memory().items()]

    add("plain/collate", Batches(chunked(with_ids, collate_fn=collate_with_lengths)))
    add("plain/seeded", Batches(chunked(Drawing), TWO_EPOCHS))
    add("plain/seeded-in-a-process", Batches(chunked(Drawing, num_workers=1)))


def add_sequences():
    def whole(make_dataset, keys, **settings):
        batches = [keys[first : first + 3] for first in range(0, len(keys), 3)]
        return lambda site: seqchunk.SequenceIterFactory(make_dataset(), batches, **settings)

    keys = list(in_memory(20))
    some_steps = {"shuffle": True, "num_iters_per_epoch": 5, "seed": 3}
    add("sequences/unshuffled", Batches(whole(in_memory, keys)))
    add("sequences/shuffled", Batches(whole(in_memory, keys, shuffle=True), TWO_EPOCHS))
    add("sequences/some-steps", Batches(whole(in_memory, keys, **some_steps), TWO_EPOCHS))
    add("sequences/seeded", Batches(whole(Drawing, list(range(12))), TWO_EPOCHS))
    add("sequences/of-a-corpus", Batches(whole(corpus_in_memory, keys, shuffle=True)))


def corpus_in_memory():
    return seqchunk.Corpus.from_arrays(in_memory())


def add_python_corpora():
    def combined():
        small = seqchunk.Corpus.from_arrays(in_memory(6), exclude=["s2"])
        return seqchunk.Corpus.concat({"large": corpus_in_memory(), "small": small})

    def of_files(site):
        folder = site.folder_of(corpora.speech)
        data = {"speech": folder / "speech", "room": ROOM | {"path": folder / "rooms.txt"}}
        corpus = seqchunk.Corpus(data, select={"room": ["hall"]})
        return seqchunk.ChunkIterFactory(corpus, 8, chunk_length=300, shuffle=True)

    add("python/from-arrays", Batches(chunked(corpus_in_memory), TWO_EPOCHS))
    add("python/concat", Batches(chunked(combined, balance_by="corpus", weights={"large": 3})))
    add("python/of-files", Batches(of_files))


# Each combination takes one entry from each of these tables. To add an entry would draw them anew.
STREAMS = {
    "hop": {"features": FEATURES},
    "crop": {"enroll": {"path": "enroll", "role": "crop", "length": 450}},
    "whole": {"words": {"path": "words", "role": "whole"}},
    "margin": {"features": FEATURES | {"margin": [2, 1], "pad_value": "edge"}},
    "other": {"other": {"path": "speech", "role": "random", "different": "speaker"}},
}
MIXING = {
    "dry": ({}, {}),
    "noise": ({"noise": NOISE}, {"augment": [ADD | {"chance": 0.8}]}),
    "reverb": ({"rir": RIR}, {"augment": [REVERB, GAIN]}),
    "transform": ({"noise": NOISE}, {"transform": reverse_and_draw}),
}
PARTS = {
    "all": {},
    "regions": {"regions": "regions.csv"},
    "skip": {"skip": "skip.csv"},
    "exclude": {"exclude": {"speaker": ["bo"]}},
}
CUTS = {
    "grid": {},
    "range": {"chunk_length": "320-640"},
    "crops": {"crops": 2, "short": "repeat"},
    "padded": {"short": "pad", "tail": "pad"},
    "flush": {"tail": "overlap"},
}
ORDERS = {
    "shuffled": {},
    "unshuffled": {"shuffle": False},
    "grouped": {"group_by": "room"},
    "balanced": {"balance_by": "room"},
    "weighted": {"balance_by": "speaker", "weights": {"ann": 3}, "steps_per_epoch": 4},
    "rank": {"batch_size": 4, "rank": 1, "world_size": 2},
}


def add_combinations():
    generator = np.random.RandomState(2)
    tables = (STREAMS, MIXING, PARTS, CUTS, ORDERS)
    for number in range(30):
        names = [list(table)[generator.randint(len(table))] for table in tables]
        streams, mixing, part, cut, order = map(dict.get, tables, names)
        mixed_streams, mixing_keys = mixing
        add_speech(
            f"combination/{number:02}-{'-'.join(names)}",
            {"speaker": SPEAKER, "room": ROOM} | streams | mixed_streams,
            inexact=("speech", "noise") if "augment" in mixing_keys else (),
            seed=number,
            **mixing_keys | part | cut | order,
        )


def add_copies():
    """Adds packed and indexed copies of earlier cases."""
    both = ["augment/chain", "parts/regions-grouped", "corpora/weighted", "spans/kaldi-segments"]
    packed = ["audio/resampled-to-8000", "audio/pcm_24.flac", "arrays/hdf5", "parts/skip-both"]
    packed += ["spans/lhotse-cuts", "arrays/npy-time-last"]
    indexed = ["lossy/mp3", "tables/tar-shards", "spans/events", "parts/split-valid"]
    indexed += ["replace/left-out-at-opening"]
    for command, originals in {"pack": both + packed, "index": both + indexed}.items():
        for name in originals:
            case = CASES[name]
            add(f"{command}/{name}", replace(case, open=replace(case.open, stored_by=command)))


def add_positions():
    """Adds resumed epochs and loaders of earlier cases."""
    resumed = ["order/length-range", "weights/fixed-steps", "augment/chain", "replace/chunks"]
    for name in [*resumed, "plain/small-cache"]:
        add(f"resumed/{name}", Resumed(CASES[name].open, inexact=CASES[name].inexact))
    for name in ["order/shuffled", "order/length-range"]:
        add(f"loader/{name}", Looped(CASES[name].open))


def add_facts():
    """Adds the states, classes and reports of earlier cases."""
    labels_of = {
        "conf/codec": ("corpus",),
        "conf/diarization": (),
        "conf/enhancement": ("speaker",),
        "conf/mixed_rates": ("rate",),
        "conf/music_separation": (),
        "conf/sleep_staging": ("subject", "stage"),
        "conf/sound_events": ("events", "event_label"),
        "conf/speaker-valid": ("speaker",),
        "order/length-range": ("label", "side"),
        "order/fixed-steps": (),
        "order/some-sequences": (),
        "order/own-batches": (),
        "order/group-by": (),
        "balance/chunks-per-class": (),
        "weights/with-range": (),
        "ranks/kept-whole-1-of-3": (),
        "roles/crop": (),
        "roles/whole-padded": (),
        "roles/uneven-lengths": (),
        "margins/edge": (),
        "random/same-and-different": ("speaker", "room"),
        "augment/chain": (),
        "parts/skip-both": (),
        "corpora/own-noise": ("corpus",),
        "replace/chunks": (),
        "tables/given-classes": ("speaker",),
        "spans/kaldi-segments": ("room",),
        "python/concat": ("corpus", "text"),
        "index/augment/chain": (),
        "pack/parts/regions-grouped": ("speaker", "kind"),
        "plain/shuffled": None,
        "plain/own-batches": None,
    }
    for name, labels in labels_of.items():
        add(f"facts/{name}", Facts(CASES[name].open, labels))


add_conf()
add_orders()
add_balance()
add_whole_sequences()
add_ranks()
add_roles()
add_random_streams()
add_augment()
add_transforms()
add_parts()
add_corpora()
add_replacements()
add_audio_formats()
add_array_formats()
add_tables()
add_spans()
add_plain_datasets()
add_sequences()
add_python_corpora()
add_combinations()
add_copies()
add_positions()
add_facts()
