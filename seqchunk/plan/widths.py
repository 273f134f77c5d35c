"""Which of the candidate lengths a chunk gets: its width.

In the usual order each sequence draws a width that fits it. Under `balance_by`, a bucket for each
width would hold only some of the classes. So there the grid is that of the shortest candidate,
each batch draws a width, short sequences move to narrow batches, and the chunks grow.
"""

from dataclasses import dataclass, replace

import numpy as np

from seqchunk._util import values
from seqchunk.plan.draws import Draws, below, scramble
from seqchunk.plan.grid import Grid, crop_starts
from seqchunk.plan.indices import distinct, offsets, order_within, stable_order, unroll
from seqchunk.plan.lengths import Candidates
from seqchunk.plan.rows import Rows
from seqchunk.plan.settings import OrderSettings

FEWEST_LENGTHS, MOST_LENGTHS = 12, 64
_WIDTH = 1


def shared_widths(
    candidates: Candidates, lengths: np.ndarray, settings: OrderSettings, draws: Draws
) -> np.ndarray:
    """The few widths, ascending, that sequences of these lengths draw from in one pass.

    With a width for every sequence, no bucket would fill and no batch would mix. So there is about
    one width for every four batches.
    """
    size, longest = settings.global_batch_size, int(lengths.max(initial=0))
    lengths = lengths[: 4 * MOST_LENGTHS * size]  # more would change nothing
    middle = int(candidates.at(np.array(candidates.count_up_to(longest) // 2)))
    shift = max(1, candidates.shift or int(middle * settings.chunk_shift_ratio))
    chunks = int((np.maximum(lengths - middle, 0) // shift + 1).sum())
    if settings.crops:
        chunks = settings.crops * len(lengths)
    # Long recordings give many chunks, but a bucket needs many sequences to mix.
    batches = min(chunks, 4 * len(lengths)) // size
    count = min(max(batches // 4, FEWEST_LENGTHS), MOST_LENGTHS)
    return candidates.sample(count, longest, draws)


def draw_widths(
    lengths: np.ndarray, widths: np.ndarray, shortest: int, bits: np.ndarray | None
) -> np.ndarray:
    """For each length, one of `widths` that fits, or else the shortest candidate.

    Without random `bits` it is the widest that fits.
    """
    fitting = np.searchsorted(widths, lengths, "right")
    drawn = fitting - 1 if bits is None else below(scramble(bits, _WIDTH), np.maximum(fitting, 1))
    return np.where(fitting > 0, widths[drawn], shortest)


@dataclass(frozen=True)
class Widths:
    """The shared widths of one pass, for each form."""

    forms: np.ndarray
    candidates: list[Candidates]
    shared: list[np.ndarray]

    @property
    def vary(self) -> bool:
        return any(each.count > 1 for each in self.candidates)

    def draw(
        self, sequences: np.ndarray, lengths: np.ndarray, bits: np.ndarray | None
    ) -> np.ndarray:
        if len(self.shared) == 1:
            return draw_widths(lengths, self.shared[0], self.candidates[0].shortest, bits)
        forms, width = self.forms[sequences], np.empty_like(lengths)
        for form, shared in enumerate(self.shared):
            these, shortest = forms == form, self.candidates[form].shortest
            own_bits = None if bits is None else bits[these]
            width[these] = draw_widths(lengths[these], shared, shortest, own_bits)
        return width

    def wanted(self, sequences: np.ndarray, bits: np.ndarray) -> np.ndarray:
        """For the batches that hold these sequences, any of the shared widths."""
        return self.draw(sequences, np.full(len(bits), values.LARGEST), bits)

    def grow(self, grid: Grid, rows: Rows, visit: np.ndarray, wanted: np.ndarray) -> Rows:
        """Widens each batch of `rows` to what it wants, or as far as its shortest sequence lets."""
        size = grid.settings.global_batch_size
        length, multiple = grid.length.take(visit), grid.multiple_at(visit)
        limit = widest_possible(length, rows.width).reshape(-1, size).min(axis=1)
        limit[limit == values.LARGEST] = 0
        width = np.repeat(np.minimum(wanted, self.draw(rows.sequence[::size], limit, None)), size)
        room = np.maximum(length - width, 0)
        if grid.settings.crops and grid.settings.shuffle:
            return replace(rows, start=crop_starts(room, multiple, rows.bits), width=width)
        # Each chunk grows around itself, so the grid still covers the sequence.
        scale = room // multiple / np.maximum((length - rows.width) // multiple, 1)
        start = (rows.start // multiple * scale).astype(np.int64) * multiple
        return replace(rows, start=np.maximum(start, rows.start + rows.width - width), width=width)


def widest_possible(length: np.ndarray, shortest: np.ndarray) -> np.ndarray:
    """A sequence that is too short for any candidate is filled up anyway, so it sets no limit."""
    return np.where(length < shortest, values.LARGEST, length)


def swaps_to_fit(
    among: np.ndarray, limit: np.ndarray, wanted: np.ndarray, bits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Pairs (to, from) of positions that bring items to batches no wider than their `limit`.

    Item n lies in a batch that wants the width `wanted[n]`, and swaps only with items that have the
    same number in `among`. Few items move: those that do not fit, and twice as many from the
    narrowest batches. Of these, the shortest goes to the narrowest batch, and so on.
    """
    moves = limit < wanted
    if not moves.any():
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    widths = distinct(wanted)
    levels = len(widths) + 1
    by_width = order_within(among * levels + np.searchsorted(widths, wanted), bits)
    sizes = np.bincount(among)
    misfits = np.bincount(among[moves], minlength=len(sizes))
    owner, number = unroll(np.minimum(2 * misfits, sizes - misfits))
    moves[by_width[~moves[by_width]][offsets(sizes - misfits)[owner] + number]] = True
    to = by_width[moves[by_width]]
    fits = np.searchsorted(widths, limit[to], "right")
    return to, to[stable_order(among[to] * levels + fits)]


def deal_to_fit(
    slots: np.ndarray, limit: np.ndarray, wanted: np.ndarray, bits: np.ndarray
) -> np.ndarray:
    """The batch of each slot, for runs of this many `slots` and batches that want these widths.

    Every batch gets as many slots of a run as any other, give or take one. Going from the narrowest
    batch up, the odd ones are those of the runs with the lowest `limit` left, which rises in a run.
    """
    each, odd = np.divmod(slots, len(wanted))
    in_a_batch, place = int(odd.sum()) // len(wanted), offsets(slots)[:-1]
    urgency, luck = np.minimum(limit - wanted.max(), 0), (bits >> np.uint64(11)) * 2.0**-53
    dealt = np.empty(len(limit), np.int64)
    for done, batch in enumerate(np.argsort(wanted, kind="stable").tolist()):
        key = urgency.take(place, mode="clip") + luck.take(place - done, mode="wrap") / (odd + 1)
        key[odd == len(wanted) - done], key[odd == 0] = -np.inf, np.inf
        count = each.copy()
        count[np.argsort(key, kind="stable")[:in_a_batch]] += 1
        run, number = unroll(count)
        dealt[place[run] + number] = batch
        place, odd = place + count, odd - (count - each)
    return dealt
