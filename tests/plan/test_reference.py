"""Random combinations of all settings against plain loops."""

from collections import Counter

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from seqchunk.plan.report import count_losses, measure
from tests.plan.cases import cases, flat, listed
from tests.plan.reference import allowed_widths, covered, plan_of, visits_of

passes = st.integers(0, 3)


@settings(max_examples=250)
@given(cases(), passes)
def test_every_row_is_a_legal_span(case, number):
    plan, chosen = plan_of(case, number), case.settings
    batches = listed(plan.batches(0))
    assert len(batches) == len(plan)
    assert set(plan.grid.sequence.tolist()) <= set(case.members)
    for batch in batches:
        assert len(batch) == chosen.batch_size or not chosen.drop_last
        assert 0 < len(batch) <= chosen.batch_size
        assert len({(case.groups[sequence], width) for sequence, _, width, _ in batch}) == 1
        allowed = allowed_widths(case, batch[0][0])
        for sequence, start, width, _ in batch:
            length = case.lengths[sequence]
            assert width in allowed and start % case.multiple(sequence) == 0
            assert 0 <= start < length
            if length < allowed[0]:
                assert chosen.short != "drop" and start == 0
            else:
                assert width <= length and (start + width <= length or chosen.tail == "pad")
    assert len({row[3] for row in flat(batches)}) == len(flat(batches))


@settings(max_examples=400)
@given(cases(balance=False), passes)
def test_chunks_are_those_of_a_plain_loop_less_under_one_batch_a_group(case, number):
    plan, chosen = plan_of(case, number), case.settings
    visits, rows = visits_of(case, plan), flat(listed(plan.batches(0)))
    if chosen.crops and chosen.shuffle:
        rows = [(s, None if case.lengths[s] >= w else 0, w, bits) for s, _, w, bits in rows]
    wanted = [(each.sequence, start, each.width) for each in visits for start in each.starts]
    if not chosen.drop_last:
        assert Counter(row[:3] for row in rows) == Counter(wanted)
    assert Counter(row[:2] for row in rows) <= Counter(row[:2] for row in wanted)
    lost = Counter(case.groups[row[0]] for row in wanted)
    lost.subtract(case.groups[row[0]] for row in rows)
    assert all(count < chosen.batch_size for count in lost.values())
    assert count_losses(plan.order).leftover_chunks == lost.total()


@settings(max_examples=250)
@given(cases(), passes)
def test_losses_and_report_count_what_a_plain_loop_counts(case, number):
    plan, chosen = plan_of(case, number), case.settings
    visits, losses = visits_of(case, plan), count_losses(plan.order)
    short = [each.length for each in visits if not each.starts]
    assert (losses.sequences, losses.frames) == (len(visits), sum(each.length for each in visits))
    assert (losses.short_sequences, losses.short_frames) == (len(short), sum(short))
    missed = 0
    for sequence, length, width, starts in visits:
        if starts and not chosen.crops:
            missed += length - len(covered(case, [(sequence, start, width) for start in starts]))
    moves = chosen.shuffle and not chosen.crops
    grows = case.labels is not None and (moves or not case.schedule().inventory.has_one_width)
    assert losses.tail_frames == (0 if grows else missed)

    batches = listed(plan.batches(0))
    assume(batches)
    report = measure(7, case.schedule().inventory, [plan.listing(0, len(plan))])
    assert (report.epoch, report.batches, report.chunks) == (7, len(batches), len(flat(batches)))
    assert report.frames_used == len(covered(case, flat(batches)))
    assert f"{report.frames_used} of {report.frames} frames used" in str(report)
    assert report.frames == sum(case.lengths[n] for n in {each.sequence for each in visits})
    if len(visits) == report.sequences and not grows:
        assert report.tail_frames == missed
        assert report.unreached_frames == 0 or chosen.crops


@settings(max_examples=150)
@given(cases(balance=False, num_samples_per_epoch=st.none(), drop_last=st.just(True)))
def test_trimmed_frames_are_counted_and_make_less_than_a_batch(case):
    plan = plan_of(case)
    drawn = {each.sequence: each.width for each in visits_of(case, plan)}
    trimmed, ends = Counter(), []
    for sequence, start, width, _ in flat(listed(plan.batches(0))):
        assert width <= drawn[sequence]
        whole = min(drawn[sequence], case.lengths[sequence] - start)
        trimmed[case.groups[sequence]] += max(whole - width, 0)
        ends += [(sequence, start + width, whole - width)] if whole > width else []
    assert count_losses(plan.order).trimmed_chunks == len(ends)
    unseen = covered(case, ends) - covered(case, flat(listed(plan.batches(0))))
    report = measure(0, case.schedule().inventory, [plan.listing(0, len(plan))])
    assert report.trimmed_frames == len(unseen)
    assert max(trimmed.values(), default=0) < case.settings.batch_size * max(drawn.values())


@settings(max_examples=200)
@given(
    cases(
        short=st.just("pad"),
        tail=st.sampled_from(["overlap", "pad"]),
        drop_last=st.just(False),
        crops=st.none(),
        num_samples_per_epoch=st.none(),
        chunk_shift_ratio=st.sampled_from([0.29, 0.5, 1]),
    )
)
def test_validation_settings_see_every_frame(case):
    case.lengths = [n - n % case.multiple(sequence) for sequence, n in enumerate(case.lengths)]
    plan = plan_of(case)
    everything = [(sequence, 0, case.lengths[sequence]) for sequence in case.members]
    assert covered(case, flat(listed(plan.batches(0)))) == covered(case, everything)
    assert count_losses(plan.order).tail_frames == count_losses(plan.order).short_frames == 0
