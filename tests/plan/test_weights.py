"""The order under `weights`."""

import re
from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqchunk import ChunkIterFactory, ConfigError, Corpus, DataError
from seqchunk.plan.orders import pooled as pools
from tests.plan.cases import Case, cases, flat, listed, uniform_lengths
from tests.plan.reference import allowed_widths, visits_of


@st.composite
def weighted_cases(draw, **fixed):
    case = draw(cases(balance=True, steps_per_epoch=st.none(), **fixed))
    numbers = np.random.RandomState(draw(st.integers(0, 9)))
    case.weights = numbers.choice([1, 1, 3, 0.5, 0], max(case.labels) + 1).tolist()
    try:
        return case, case.schedule().plan(1)
    except ConfigError as error:
        assert re.search("different classes|classes, but|visits all", str(error))
        return draw(st.nothing())


@settings(max_examples=100)
@given(weighted_cases())
def test_batches_hold_the_shares_and_a_class_is_used_up_before_it_repeats(drawn):
    case, plan = drawn
    size, per_class = case.settings.batch_size, case.settings.chunks_per_class
    wanted, seen = defaultdict(Counter), defaultdict(list)
    for sequence, _, _, starts in visits_of(case, plan):
        if starts and case.weights[case.labels[sequence]]:
            wanted[case.groups[sequence], case.labels[sequence]][sequence] += len(starts)
    classes = {label for _, label in wanted}
    all_in_all = len(wanted) == len(classes) * len({group for group, _ in wanted})
    batches = listed(plan.batches(0))
    assert len(batches) == len(plan) and len({row[3] for row in flat(batches)}) == size * len(plan)
    for batch in batches:
        assert len({(case.groups[row[0]], row[2]) for row in batch}) == 1
        counts = Counter(case.labels[row[0]] for row in batch)
        assert not per_class or set(counts.values()) == {per_class}
        for label in classes if all_in_all else []:
            share = size * case.weights[label] / sum(case.weights[each] for each in classes)
            assert abs(counts[label] - share) < (per_class or 1) + 1e-9
        for sequence, start, width, _ in batch:
            length, allowed = case.lengths[sequence], allowed_widths(case, sequence)
            assert width in allowed and start % case.multiple(sequence) == 0 <= start < length
            assert start + width <= length or case.settings.tail == "pad" or length < allowed[0]
        for key in {(case.groups[row[0]], case.labels[row[0]]) for row in batch}:
            seen[key].append(Counter(row[0] for row in batch if case.labels[row[0]] == key[1]))
    assert seen.keys() == wanted.keys()
    for key, chunks in wanted.items():
        # Only a class with a sequence that does not fit every length may mix its cycles.
        allowed = allowed_widths(case, next(iter(chunks)))
        mixes = any(allowed[0] <= case.lengths[each] < allowed[-1] for each in chunks)
        so_far = Counter()
        for counts in [sum(seen[key], Counter())] if mixes else seen[key]:
            so_far += counts
            cycles = so_far.total() // chunks.total()
            assert all(cycles * n <= so_far[each] <= (cycles + 1) * n for each, n in chunks.items())
        assert so_far >= chunks


@settings(max_examples=50)
@given(weighted_cases(batch_size=st.sampled_from([6, 24])), st.randoms())
def test_any_step_resumes_on_any_ranks_however_the_rows_are_listed(drawn, random):
    case, plan = drawn
    whole = listed(plan.batches(0))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pools, "ROWS_AT_A_TIME", 100)
        for step in {random.randint(0, len(whole)) for _ in range(2)}:
            ranks = [listed(case.schedule(rank, 2).plan(1).batches(step)) for rank in range(2)]
            assert [flat(each) for each in zip(*ranks, strict=True)] == whole[step:]


@pytest.mark.parametrize("groups", [[0] * 300 + [1] * 30, [0, 1] * 150 + [1] * 30])
def test_where_classes_cannot_share_a_batch_the_batches_hold_the_shares(groups):
    labels = [0] * 300 + [1] * 30
    case = Case(uniform_lengths(330, 50, 500), {}, groups, labels, weights=[1, 3])
    classes = np.array([labels[row[0]] for row in flat(case.epoch())])
    assert abs(classes.mean() - 0.75) < 0.005
    assert all(abs(part.mean() - 0.75) < 0.05 for part in np.array_split(classes, 10))


@pytest.mark.parametrize("tail", ["drop", "overlap"])
def test_a_class_that_goes_round_again_gets_new_offsets(tail):
    given = {"chunk_length": 100, "tail": tail}
    case = Case([1000] * 41, given, labels=[0] * 40 + [1], weights=[1, 1])
    starts = [row[1] for row in flat(case.epoch()) if row[0] == 40]
    assert min(starts) == 0 and max(starts) <= 900
    assert len(starts) == 40 * 19 and len(set(starts)) > 20 * 19


@pytest.mark.parametrize("world", [1, 8])
def test_chunks_of_a_file_share_a_pool_and_a_rank_but_batches_mix(world):
    labels = [0] * 400 + [1] * 40
    case = Case(
        [4000] * 440, {"chunk_length": 100, "batch_size": 64}, labels=labels, weights=[3, 1]
    )
    parts = [part.rows for part in case.schedule(0, world).epoch(0).batches()]
    sequence, pool = (
        np.concatenate([getattr(x, key) for x in parts]) for key in ("sequence", "pool")
    )
    assert len(sequence) > 8 * len(set(zip(sequence.tolist(), pool.tolist(), strict=True)))
    assert abs((sequence >= 400).mean() - 0.25) < 0.02
    batches = sequence.reshape(-1, 64 // world)
    assert np.mean([len(set(batch)) for batch in batches.tolist()]) > 0.7 * 64 // world


def test_very_unequal_classes_start_anywhere_without_listing_their_rows():
    case = Case([10**7] + [8] * 99, {"batch_size": 100}, labels=list(range(100)), weights=[1] * 100)
    epoch = case.schedule().epoch(0)
    assert 2_499_999 <= epoch.steps < 2_500_100
    assert sorted(next(iter(next(epoch.batches(2_000_000)))).sequence) == list(range(100))
    case.weights[0] = 0.01
    with pytest.raises(ConfigError, match="give the largest class more weight"):
        case.schedule().epoch(0)


def factory(label=lambda n: "ab"[n % 2], length=lambda n: 40, **settings):
    arrays = {f"u{n}": {"x": np.zeros(length(n)), "who": label(n)} for n in range(12)}
    chosen = {"chunk_length": 8, "balance_by": "who", "shuffle": True, "num_workers": 0} | settings
    return ChunkIterFactory(Corpus.from_arrays(arrays), 8, **chosen)


def test_weights_name_classes_or_numbers_and_belong_to_the_state():
    for made in factory(weights={"b": 3}), factory(lambda n: n % 2, weights={1: 1.5, "0": 0.5}):
        assert {int(batch["who"].sum()) for _, batch in made.build_iter(0)} == {6}
    state = factory(weights={"b": 3}).build_iter(0).state_dict()
    assert len(factory(weights={"b": 3.0}).resume(state))
    for other in {"b": 2}, None:
        with pytest.raises(ConfigError, match="weights"):
            factory(weights=other).resume(state)


def test_weights_that_leave_nothing_or_name_nothing_are_refused():
    with pytest.raises(ConfigError, match=r"weights names 'bb'.* did you mean 'b'"):
        factory(weights={"bb": 3})
    with pytest.raises(ConfigError, match="every class of 'who' 0"):
        factory(weights={"a": 0, "b": 0})
    with pytest.raises(DataError, match="6 of 12 sequences as too short"):
        factory(length=lambda n: 40 - n % 2 * 39, weights={"a": 0}).build_iter(0)
    with pytest.raises(ConfigError, match="none can have more than 1/2"):
        factory(weights={"a": 3}, chunks_per_class=4).build_iter(0)


def test_small_corpora_and_small_classes_alike_go_round_with_new_offsets():
    def corpus(count):
        return Corpus.from_arrays({str(n): {"x": np.zeros(1000)} for n in range(count)})

    def starts_of_the_small_one(data, name):
        chosen = {"chunk_length": 100, "shuffle": True, "emit_starts": True, "num_workers": 0}
        batches = ChunkIterFactory(data, 8, balance_by="corpus", **chosen).build_iter(0)
        rows = flat(zip(ids, x["chunk_starts"].tolist(), strict=True) for ids, x in batches)
        return {start for each, start in rows if each == name}

    combined = Corpus.concat({"large": corpus(9), "small": corpus(1)})
    assert len(starts_of_the_small_one(combined, "small/0")) > 4 * 19
    own = {str(n): {"x": np.zeros(1000), "corpus": "large" if n else "small"} for n in range(10)}
    assert len(starts_of_the_small_one(Corpus.from_arrays(own), "0")) > 4 * 19


def test_a_class_of_weight_0_never_replaces_an_unreadable_chunk(tmp_path):
    labels = {"lost": "a", "held1": "b", "held2": "b"} | {f"kept{n}": "c" for n in range(3)}
    (tmp_path / "x").mkdir()
    for name in labels:
        np.save(tmp_path / "x" / name, np.zeros(40))
    (tmp_path / "who").write_text("".join(f"{name} {label}\n" for name, label in labels.items()))
    corpus = Corpus({"x": tmp_path / "x", "who": {"path": tmp_path / "who", "type": "label"}})
    chosen = {"chunk_length": 8, "balance_by": "who", "weights": {"b": 0, "c": 3}}
    made = ChunkIterFactory(corpus, 8, on_error="replace", **chosen)
    (tmp_path / "x" / "lost.npy").unlink()
    assert {name[:4] for ids, _ in made.build_iter(0) for name in ids} == {"kept"}
    for name in labels.keys() - {"lost"}:
        (tmp_path / "x" / f"{name}.npy").unlink()
    with pytest.raises(DataError, match="64 substitutes in a row"):
        next(ChunkIterFactory(corpus, 8, on_error="replace", **chosen).build_iter(0))
