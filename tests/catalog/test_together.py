"""Parts, corpora, weights, random streams, margins and mixing at once, against a plain loop."""

import random
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from seqchunk import ChunkIterFactory, Corpus, from_recipe
from tests.helpers import chunks, write_audio

RATE, GLOBAL_BATCH, QUIET = 100, 6, 5
STAGES, SPEAKERS = "WNR", "pqrs"


class Case:
    """Random files with a random recipe. Frame n of recording r holds `1000 * r + n`."""

    def __init__(self, seed, folder):
        self.rng = rng = random.Random(seed)
        self.folder, self.recordings, self.pieces = folder, {}, []
        self.hop, self.margin = rng.choice([1, 2, 4]), rng.choice([None, (3, 0), (2, 5)])
        self.edge, self.staged, self.draws = (rng.random() < 0.5 for _ in range(3))
        self.skips_nan, self.skips_silence = rng.random() < 0.5, rng.random() < 0.5
        names = rng.choice([[None], ["a"], ["a", "b"], ["a", "b", "c"]])
        sections = {name: self._corpus(name) for name in names}
        self.recipe = sections[None] if names == [None] else {"corpora": sections}
        if self.draws:
            (folder / "noise").mkdir()
            for number, length in enumerate((7, 90)):
                np.save(folder / f"noise/{number}", -1.0 - 1000 * number - np.arange(length))
            self.recipe.setdefault("data", {})["noise"] = {"path": "noise", "role": "random"}
        scanned = ["nan"] if self.skips_nan else []
        scanned += [{"silence": -60, "length": QUIET}] if self.skips_silence else []
        self.recipe["skip"] = self.recipe.get("skip", []) + scanned or None
        self.order = self._order(names)
        self.recipe |= self.order
        if self.draws:
            self.recipe["augment"] = [{"add": "noise", "to": "plain", "into": "noisy", "snr": 7}]
        self.corpus = from_recipe(self.recipe, folder=folder, batch_size=1).dataset

    def _corpus(self, corpus):
        rng, home = self.rng, self.folder / (corpus or "all")
        for stream in "xy":
            (home / stream).mkdir(parents=True)
        names = [f"u{n}" for n in range(rng.randint(5, 7))]
        speakers = {name: SPEAKERS[n % 4] for n, name in enumerate(names)}
        (home / "utt2spk").write_text("".join(f"{x} {y}\n" for x, y in speakers.items()))
        x_keys = {"margin": self.margin, "pad_value": "edge" if self.edge else None}
        data = {
            "x": {"path": home / "x", "sample_rate": RATE, **x_keys},
            "plain": {"path": home / "x"},
            "y": {"path": home / "y", "hop": self.hop},
            "speaker": home / "utt2spk",
        }
        if self.draws:
            data["other"] = {"path": home / "y", "role": "random", "different": "speaker"}
        section, chosen = {"data": data}, set(names)
        if rng.random() < 0.4:
            section["select"] = rng.choice([names[:4], {"speaker": list(SPEAKERS)}])
            chosen = chosen if isinstance(section["select"], dict) else set(names[:4])
        if rng.random() < 0.4:
            section["exclude"] = {"speaker": "r"}
            chosen = {name for name in chosen if speakers[name] != "r"}

        lengths = {name: rng.randint(60, 140) for name in names}
        regions = skipped = None
        if self.staged or rng.random() < 0.4:
            regions = self._spans(home / "regions.csv", lengths, 3, 90)
            section["regions"] = {"path": home / "regions.csv"}
            section["regions"]["label"] = "stage" if self.staged else None
        if rng.random() < 0.5:
            skipped = self._spans(home / "skip.csv", lengths, 2, 8)
            section["skip"] = [home / "skip.csv"]
        for name, length in lengths.items():
            x, y = self._write(home, name, length)
            own = f"{corpus}/{name}" if corpus else name
            labels = {"speaker": speakers[name], "corpus": corpus}
            self.recordings[own] = SimpleNamespace(x=x, y=y, chosen=name in chosen, **labels)
            if name in chosen:
                listed = regions[name] if regions else [(0, length, None)]
                self._cut(own, listed, skipped[name] if skipped else [])
        return section

    def _spans(self, path, lengths, most, longest):
        rng, spans, lines = self.rng, {}, ["id,start,end,stage"]
        for name, length in lengths.items():
            starts = [rng.randrange(length - 20) for _ in range(rng.randint(1, most))]
            spans[name] = [
                (x, x + rng.randint(longest // 4, longest), rng.choice(STAGES)) for x in starts
            ]
            lines += [f"{name},{a / RATE},{b / RATE},{stage}" for a, b, stage in spans[name]]
        path.write_text("\n".join(lines))
        return spans

    def _write(self, home, name, length):
        rng, first = self.rng, 1000.0 * (len(self.recordings) + 1)
        x, y = first + np.arange(length), first + np.arange(length // self.hop)
        x[rng.randrange(length) :][: rng.randint(0, 9)] = 0
        if self.skips_nan and rng.random() < 0.6:
            x[rng.randrange(length)] = np.nan
        np.save(home / "x" / name, x)
        np.save(home / "y" / name, y)
        return x, y

    def _cut(self, name, regions, skipped):
        """Adds the (id, start, stop, stage) of each stretch that chunks may lie in."""
        x, usable = self.recordings[name].x, []
        listed_frames = {n for start, stop, _ in regions for n in range(start, min(stop, len(x)))}
        if self.staged:  # labelled regions hold nothing out
            listed_frames = set(range(len(x)))
        listed_frames -= {n for start, stop, _ in skipped for n in range(start, stop)}
        self.recordings[name].listed_frames = listed_frames
        for frame in range(len(x)):
            windows = [x[n : n + QUIET] for n in range(max(frame - QUIET + 1, 0), frame + 1)]
            silent = any(len(each) == QUIET and not each.any() for each in windows)
            listed = any(start <= frame < stop for start, stop, _ in skipped)
            usable.append(not (listed or np.isnan(x[frame]) or (silent and self.skips_silence)))
        self.recordings[name].gaps = [-1, *np.flatnonzero(np.logical_not(usable)), len(x)]
        merged = []
        for stage, start, stop in sorted((s if self.staged else "", a, b) for a, b, s in regions):
            if merged and merged[-1][0] == stage and start < merged[-1][2]:
                merged[-1][2] = max(merged[-1][2], stop)
            else:
                merged.append([stage, start, stop])
        stretches = []
        for stage, start, stop in merged:
            for frame in range(start, min(stop, len(x)) + 1):
                if frame == min(stop, len(x)) or not usable[frame]:
                    stretches.append((start, frame, stage))
                    start = frame + 1
        for start, stop, stage in sorted(stretches):
            start, stop = start + -start % self.hop, stop - stop % self.hop
            if start < stop:
                self.pieces.append((name, start, stop, stage))

    def _order(self, corpora):
        rng = self.rng
        order = {
            "chunk_length": rng.choice([8, "0.12s", "8-16"]),
            "shuffle": rng.random() < 0.6,
            "seed": rng.randrange(100),
            "short": rng.choice(["drop", "pad", "repeat"]),
            "tail": rng.choice(["drop", "pad", "overlap"]),
            "emit_starts": True,
        }
        order |= rng.choice(
            [{}, {"chunk_shift": 4}, {"chunk_shift": "0.2s"}, {"chunk_shift_ratio": 1}]
        )
        if rng.random() < 0.15:
            order |= {"crops": 3, "tail": "drop", "chunk_shift": None, "chunk_shift_ratio": 0.5}
        labels = ["speaker", *["stage"] * self.staged, *["corpus"] * 2 * (corpora != [None])]
        label, use = rng.choice(labels), rng.random()
        if use < 0.5:
            order["balance_by"] = label
            if rng.random() < 0.7:
                order["weights"] = {self.label(self.pieces[0], label): rng.choice([0.5, 2, 3])}
        elif use < 0.65:
            order["group_by"] = label
        return order | rng.choice([{}, {}, {"steps_per_epoch": 7}, {"num_cache_chunks": 12}])

    def label(self, piece, name):
        return piece[3] if name == "stage" else getattr(self.recordings[piece[0]], name)

    def factory(self, rank=0, ranks=1, **more):
        more = {"rank": rank, "world_size": ranks, "batch_size": GLOBAL_BATCH // ranks} | more
        settings = self.order | {"augment": self.recipe.get("augment")} | more
        return ChunkIterFactory(self.corpus, **settings)

    def cut_by_hand(self):
        """The same order of a corpus that has each piece as a sequence, and chooses no part."""
        order, arrays = dict(self.order), {}
        name = order.get("balance_by") or order.get("group_by")
        classes = self.corpus.classes(name) if name else []
        for number, piece in enumerate(self.pieces):
            frames = piece[2] - piece[1]
            arrays[number] = {"x": np.zeros(frames), "y": np.zeros(frames // self.hop)}
            if name:
                arrays[number][name] = str(classes.index(self.label(piece, name)))
        streams = {"x": {"sample_rate": RATE}, "y": {"hop": self.hop}}
        if order.get("balance_by") == "corpus":
            corpora = {}
            for number, fields in arrays.items():
                corpora.setdefault(classes[int(fields.pop(name))], {})[number] = fields
            corpora = {key: Corpus.from_arrays(held, streams) for key, held in corpora.items()}
            return ChunkIterFactory(Corpus.concat(corpora), GLOBAL_BATCH, **order)
        if "weights" in order:
            weights = order["weights"]
            order["weights"] = {str(classes.index(x)): weight for x, weight in weights.items()}
        return ChunkIterFactory(Corpus.from_arrays(arrays, streams), GLOBAL_BATCH, **order)

    def check_row(self, piece, row):
        name, first, stop, _ = piece
        recording, start, width = self.recordings[name], row["chunk_starts"], len(row["plain"])
        assert first <= start < stop and start % self.hop == 0
        repeats = self.order["short"] == "repeat" and start == first

        def filled(frames, width):
            return np.resize(frames, width) if repeats else np.pad(frames, (0, width - len(frames)))

        plain = filled(recording.x[start : min(start + width, stop)], width)
        real = width if repeats else min(width, stop - start)
        assert np.array_equal(row["plain"], plain)
        y = recording.y[start // self.hop : min(start + width, stop) // self.hop]
        assert np.array_equal(row["y"], filled(y, width // self.hop))

        before, after = self.margin or (0, 0)
        frames = np.arange(start - before, start + width + after)
        if self.staged:  # the margin reads on up to the nearest skipped frames
            first = max(gap + 1 for gap in recording.gaps if gap < first)
            first += -first % self.hop
            if start + width <= stop:
                stop = min(gap for gap in recording.gaps if gap >= stop) // self.hop * self.hop
        x, mask = recording.x[np.clip(frames, first, stop - 1)], (first <= frames) & (frames < stop)
        if repeats and piece[2] - start < width:
            x = np.pad(plain, (before, after), "edge")
            mask = (start <= frames) & (frames < start + width)
        assert np.array_equal(row["x"], x if self.edge else x * mask)
        assert self.margin is None or np.array_equal(row["x_mask"], mask)

        for label in {"speaker", "stage", "corpus"}.intersection(row):
            assert self.corpus.classes(label)[row[label]] == self.label(piece, label)
        if self.draws:
            self._check_draws(recording, row, real)

    def _check_draws(self, recording, row, real):
        other = list(self.recordings.values())[int(row["other"][0]) // 1000 - 1]
        assert other.chosen and other.corpus == recording.corpus
        assert other.speaker != recording.speaker
        first, stop = int(row["other"][0]) % 1000, int(row["other"].max()) % 1000 + 1
        assert np.array_equal(row["other"], np.resize(other.y[first:stop], len(row["other"])))
        assert other.listed_frames >= set(range(first * self.hop, stop * self.hop))
        if len(other.listed_frames) == len(other.x):
            assert stop == min(first + len(row["other"]), len(other.y))
        assert np.allclose(row["noisy"], row["plain"] + row["noise"])
        if speech := np.square(row["plain"][:real]).sum():
            assert 10 * np.log10(speech / np.square(row["noise"]).sum()) == pytest.approx(7)


def rows_of(*batches):
    """Those of one global batch, whichever rank has them."""
    found = [(name, *((k, v.tobytes()) for k, v in row.items())) for name, row in chunks(batches)]
    return sorted(found)


def together(iterators):
    assert len({len(each) for each in iterators}) == 1
    return [rows_of(*batches) for batches in zip(*iterators, strict=True)]


@pytest.mark.parametrize("seed", [*range(20), 168])
def test_any_combination_matches_a_plain_loop_on_any_ranks_and_across_a_resume(seed, tmp_path):
    case = Case(seed, tmp_path)
    rng, epoch = case.rng, case.rng.randrange(3)
    batches = list(case.factory().build_iter(epoch))
    by_hand = list(case.cut_by_hand().build_iter(epoch))
    assert len(batches) == len(by_hand) == len(case.factory().build_iter(epoch)) > 0
    for (name, row), (number, planned) in zip(chunks(batches), chunks(by_hand), strict=True):
        piece = case.pieces[int(number.rpartition("/")[2])]
        assert (name, row["chunk_starts"]) == (piece[0], piece[1] + planned["chunk_starts"])
        assert len(row["plain"]) == len(planned["x"])
        case.check_row(piece, row)

    expected, (ranks, later) = list(map(rows_of, batches)), rng.sample([1, 2, 3], 2)
    speed = {"num_workers": rng.choice([0, 2]), "memory": rng.choice([0, "1MiB"])}
    started = [case.factory(rank, ranks, **speed).build_iter(epoch) for rank in range(ranks)]
    assert {len(each) for each in started} == {len(batches)}
    step = rng.randrange(len(batches) + 1)
    first = [rows_of(*map(next, started)) for _ in range(step)]
    state = started[0].state_dict()
    assert first + together(started) == expected
    resumed = [case.factory(rank, later).resume(state) for rank in range(later)]
    assert together(resumed) == expected[step:]


@pytest.mark.parametrize("seed", range(20, 28))
def test_each_region_is_cut_as_a_sequence_would_be_and_the_rest_is_counted(seed, tmp_path):
    case = Case(seed, tmp_path)
    case.order = {"chunk_length": 12, "chunk_shift": 8, "drop_last": False, "emit_starts": True}
    factory = case.factory()
    found = Counter((x, int(row["chunk_starts"])) for x, row in chunks(factory.build_iter(1)))
    grid = [(name, x) for name, first, stop, _ in case.pieces for x in range(first, stop - 11, 8)]
    assert found == Counter(grid)
    frames = sum(len(x.y) * case.hop for x in case.recordings.values() if x.chosen)
    inside = {(name, x) for name, first, stop, _ in case.pieces for x in range(first, stop)}
    assert factory.report(1).skipped_frames == frames - len(inside)


def sized(**lengths):
    corpora = {
        name: Corpus.from_arrays({n: {"x": np.zeros(x, np.int8)} for n, x in enumerate(own)})
        for name, own in lengths.items()
    }
    return Corpus.concat(corpora)


@pytest.mark.parametrize("weights", [None, {"large": 3}, {"large": 5, "small": 2, "tiny": 0.5}])
def test_each_global_batch_holds_the_shares_of_corpora_of_any_size(weights):
    corpus = sized(large=[400] * 30, small=[55, 90], tiny=[13])
    shares = np.array([(weights or {}).get(name, 1) for name in corpus.classes("corpus")])
    settings = {"chunk_length": 10, "shuffle": True, "balance_by": "corpus", "weights": weights}
    ranks = [
        ChunkIterFactory(corpus, 8, rank=rank, world_size=2, emit_starts=True, **settings)
        for rank in range(2)
    ]
    steps = list(zip(*(each.build_iter(1) for each in ranks), strict=True))
    counts = np.array(
        [np.bincount([x["corpus"] for _, x in chunks(s)], minlength=3) for s in steps]
    )
    assert np.abs(counts - 16 * shares / shares.sum()).max() <= 1
    assert np.allclose(counts.sum(0) / counts.sum(), shares / shares.sum(), atol=0.005)
    starts = {int(x["chunk_starts"]) for s in steps for name, x in chunks(s) if name == "tiny/0"}
    assert starts == {0, 1, 2, 3}


def test_balanced_corpora_do_not_decode_a_file_again_for_each_chunk(tmp_path, decoded):
    tables = {name: write_audio(tmp_path / name, [40_000] * 6, "flac")[0] for name in "ab"}
    corpus = Corpus.concat({name: Corpus({"x": table}) for name, table in tables.items()})
    settings = {"chunk_length": 1000, "shuffle": True, "num_cache_chunks": 128, "memory": "600KiB"}
    batches = ChunkIterFactory(corpus, 8, balance_by="corpus", **settings).build_iter(1)
    count = sum(len(ids) for ids, _ in batches)
    assert 0 < len(decoded) < count / 8 and sum(decoded) < 0.7 * 1000 * count
