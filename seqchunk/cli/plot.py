"""Draws one page about an epoch: a few sequences with their chunks, the lengths and the losses.

Whole sequences have no chunks to show, so a few batches with their rows stand in that place.
"""

import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from seqchunk._util.atomic import replacing
from seqchunk._util.ranges import ceil_div
from seqchunk.cli.commands import show_length
from seqchunk.cli.survey import Survey
from seqchunk.errors import ConfigError, counted, import_extra, one_line
from seqchunk.plan.rows import Rows

FORMATS = ("png", "svg", "pdf")
SEQUENCES_SHOWN = 5
LONGEST_NAME = 25
CHUNKS_ACROSS = 10
"""The top panel is at most as wide as this many chunks."""
MOST_CHUNKS = 40
MOST_LANES = 4
"""Overlapping chunks are drawn below each other, in up to this many lanes."""
BATCHES_SHOWN = 5
MOST_ROWS = 20
"""Of a batch with more rows, this many are drawn, from the longest to the shortest."""

USED = "#1f5f99"
CHUNK = "#c5ddf2"
LOST = "#e8892b"
SKIPPED = "#bbbbbb"
INK = "#333333"
_STYLE = {
    "text.parse_math": False,  # ids may hold dollar signs
    "text.usetex": False,
    "font.size": 10,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "axes.titlesize": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


class _DrawnChunk(NamedTuple):
    start: float
    stop: float
    batch: int
    """The number of its batch, from 1."""


@dataclass
class _ShownSequence:
    """A sequence of the corpus itself, before it is cut into regions, in the survey's unit."""

    name: str
    length: float
    regions: list[tuple[float, float]] = field(default_factory=list)
    """The start and length of each region."""
    chunks: list[_DrawnChunk] = field(default_factory=list)
    covered: list[tuple[float, float]] = field(default_factory=list)
    """The start and length of each chunk, without its padding."""


def check_can_draw(path: Path) -> None:
    import_extra("matplotlib", "plot")
    if path.suffix[1:].lower() not in FORMATS:
        raise ConfigError(f"--plot must name a .png, .svg or .pdf file, got {path}")
    if not path.parent.is_dir():
        raise ConfigError(f"--plot: there is no folder {path.parent}: make it first")


def draw(survey: Survey, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    shown = [] if survey.settings.whole else _sequences_to_show(survey)
    longest_chunk = survey.chunk_lengths[-1]
    longest_shown = max((sequence.length for sequence in shown), default=0)
    x_limit = min(max(longest_shown, longest_chunk), CHUNKS_ACROSS * longest_chunk) * 1.02
    has_overview = survey.sequences.cut_from is not None and longest_shown > x_limit
    heights = (3, 1.4, 2) if has_overview else (3, 2)

    with rc_context(_STYLE), warnings.catch_warnings(), replacing(path) as draft:
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure: Any = Figure((10, 1.44 * sum(heights)), layout="constrained")
        figure.get_layout_engine().set(w_pad=0.1, h_pad=0.1)
        top, *middle, bottom = figure.subfigures(len(heights), height_ratios=heights)
        if survey.settings.whole:
            _draw_batches(top.subplots(), survey)
        else:
            _draw_starts(top.subplots(), survey, shown, x_limit)
        if has_overview:
            _draw_overview(middle[0].subplots(), survey, shown)
        left, right = bottom.subplots(1, 2)
        _draw_lengths(left, survey)
        _draw_losses(right, survey)
        figure.suptitle(_title(survey), fontsize=14)
        figure.savefig(draft, format=path.suffix[1:].lower(), dpi=110)


def _title(survey: Survey) -> str:
    report = survey.report
    ranks = survey.settings.world_size
    on_ranks = f" on each of {ranks} ranks" if ranks > 1 else ""
    noun = "row" if survey.settings.whole else "chunk"
    return (
        f"Epoch {report.epoch}: {counted(report.chunks, noun)} from "
        f"{counted(report.sequences, 'sequence')}, in {counted(report.batches, 'batch')}{on_ranks}"
    )


def _pick_sequences(survey: Survey) -> list[tuple[int, int]]:
    """Picks a few, from the longest to the shortest. Where spans are skipped, they have some.

    Returns for each its number in the corpus, and that of its first visited region.
    """
    visited = survey.visited
    regions = survey.sequences.cut_from
    owners = visited if regions is None else regions.owner[visited]
    firsts = np.flatnonzero(np.diff(owners, prepend=-1))
    uncut_frames = survey.driver.uncut_lengths[owners[firsts]]
    lengths = uncut_frames / survey.rates(visited[firsts])
    has_gaps = np.add.reduceat(survey.inventory.lengths[visited], firsts) < uncut_frames
    if regions is not None and has_gaps.any():
        firsts = firsts[has_gaps]
        lengths = lengths[has_gaps]
    by_length = firsts[np.argsort(lengths, kind="stable")]
    places = np.linspace(len(by_length) - 1, 0, SEQUENCES_SHOWN).round().astype(int)
    picked = dict.fromkeys(by_length[places].tolist())
    return [(int(owners[first]), int(visited[first])) for first in picked]


def _sequences_to_show(survey: Survey) -> list[_ShownSequence]:
    regions = survey.sequences.cut_from
    shown = []
    # For each region that is shown: its sequence, its start in that, and its length.
    places: dict[int, tuple[_ShownSequence, float, float]] = {}
    for owner, first_region in _pick_sequences(survey):
        rate = float(survey.rates(np.array([first_region]))[0])
        name = one_line(survey.sequences.ids[first_region])
        if len(name) > LONGEST_NAME:
            name = f"…{name[1 - LONGEST_NAME :]}"
        sequence = _ShownSequence(name, survey.driver.uncut_lengths[owner] / rate)
        shown.append(sequence)
        if regions is None:
            starts = {owner: 0}
        else:
            rows = regions.rows_of(np.array([owner]))
            starts = dict(zip(rows.tolist(), regions.start[rows].tolist(), strict=True))
        for region, start in starts.items():
            length = survey.assembler.alignment.lengths[region] / rate
            sequence.regions.append((start / rate, length))
            places[region] = sequence, start / rate, length
    _add_chunks(survey, places)
    return shown


def _add_chunks(survey: Survey, places: dict[int, tuple[_ShownSequence, float, float]]) -> None:
    batches_before = 0
    for batches in survey.global_epoch.batches():
        rows = batches.rows
        batch_numbers = np.repeat(np.arange(len(batches)), batches.sizes) + batches_before + 1
        batches_before += len(batches)
        rates = survey.rates(rows.sequence)
        starts = rows.start / rates
        widths = rows.width / rates
        for row in np.flatnonzero(np.isin(rows.sequence, list(places))).tolist():
            sequence, region_start, region_length = places[rows.sequence[row]]
            start = region_start + starts[row]
            sequence.chunks.append(_DrawnChunk(start, start + widths[row], batch_numbers[row]))
            sequence.covered.append((start, min(widths[row], region_length - starts[row])))


def _draw_bar(axes: Any, sequence: _ShownSequence, top: float, x_limit: float) -> None:
    layers = {SKIPPED: [(0.0, sequence.length)], LOST: sequence.regions, USED: sequence.covered}
    for color, spans in layers.items():
        visible = [(start, length) for start, length in spans if start < x_limit]
        axes.broken_barh(visible, (top, 0.5), color=color, linewidth=0, antialiased=False)


def _draw_overview(axes: Any, survey: Survey, shown: list[_ShownSequence]) -> None:
    x_limit = max(sequence.length for sequence in shown) * 1.02
    for depth, sequence in enumerate(shown):
        _draw_bar(axes, sequence, depth - 0.25, x_limit)
    axes.set(xlim=(0, x_limit), ylim=(len(shown) - 0.5, -0.5), xlabel=survey.unit)
    axes.set_yticks(range(len(shown)), [sequence.name for sequence in shown], fontsize=9)
    axes.tick_params(axis="y", length=0)
    axes.set_title("The same sequences, whole")


def _draw_starts(axes: Any, survey: Survey, shown: list[_ShownSequence], x_limit: float) -> None:
    from matplotlib.patches import Patch

    depth = 0.0
    ticks = {}
    for sequence in shown:
        ticks[depth + 0.25] = f"{sequence.name}\n{show_length(sequence.length, survey.unit)}"
        _draw_bar(axes, sequence, depth, x_limit)
        lanes = _draw_chunks(axes, sequence, depth + 0.65, x_limit)
        depth += 1.6 + max(lanes, 1)
    axes.set(xlim=(0, x_limit), ylim=(depth - 0.6, -0.5), xlabel=survey.unit)
    axes.set_yticks(list(ticks), list(ticks.values()), fontsize=9)
    axes.tick_params(axis="y", length=0)
    which = "The starts of some" if shown[0].length > x_limit else "Some"
    axes.set_title(f"{which} sequences, from the longest to the shortest, and their chunks")

    legend = [Patch(color=USED, label="used"), Patch(color=LOST, label="left out of this epoch")]
    if survey.sequences.cut_from is not None:
        legend.append(Patch(color=SKIPPED, label="skipped, or in no region"))
    legend.append(Patch(fc=CHUNK, ec=USED, label="a chunk, with the number of its batch"))
    axes.get_figure().legend(handles=legend, loc="outside lower center", ncols=len(legend))


def _draw_chunks(axes: Any, sequence: _ShownSequence, top: float, x_limit: float) -> int:
    """Draws each chunk in the first lane that is free, and returns how many lanes that took."""
    visible = sorted(chunk for chunk in sequence.chunks if chunk.start < x_limit)
    stride = max(ceil_div(len(visible), MOST_CHUNKS), 1)
    lane_ends: list[float] = []
    for start, stop, batch in visible[::stride]:
        free_lanes = [lane for lane, end in enumerate(lane_ends) if end <= start + 1e-9]
        if free_lanes:
            lane = free_lanes[0]
            lane_ends[lane] = stop
        elif len(lane_ends) < MOST_LANES:
            lane = len(lane_ends)
            lane_ends.append(stop)
        else:
            continue
        y = top + lane
        axes.broken_barh([(start, stop - start)], (y, 0.85), fc=CHUNK, ec=USED, linewidth=0.6)
        middle = (start + min(stop, x_limit)) / 2
        axes.text(middle, y + 0.46, batch, ha="center", va="center", fontsize=8, clip_on=True)
    return len(lane_ends)


def _batches_to_show(survey: Survey) -> dict[int, Rows]:
    """Picks a few of this rank's batches, from the widest to the narrowest, by their numbers."""
    widths = []
    for batches in filter(len, survey.epoch_of_rank.batches()):
        row_widths = batches.rows.width / survey.rates(batches.rows.sequence)
        combine = np.add if survey.settings.fit == "concat" else np.maximum
        widths.append(combine.reduceat(row_widths, batches.edges[:-1]))
    widest_first = np.argsort(-np.concatenate(widths), kind="stable")
    picked = {}
    for step in widest_first[_evenly(len(widest_first), BATCHES_SHOWN)].tolist():
        batches = next(filter(len, survey.epoch_of_rank.batches(step)))
        picked[step + 1] = next(iter(batches))
    return picked


def _evenly(count: int, most: int) -> np.ndarray:
    """Returns up to `most` of the numbers below `count`, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def _draw_batches(axes: Any, survey: Survey) -> None:
    from matplotlib.patches import Patch

    report = survey.report
    is_concat = survey.settings.fit == "concat"
    picked = _batches_to_show(survey)
    for depth, rows in enumerate(picked.values()):
        if is_concat:
            _draw_end_to_end(axes, survey, rows, depth)
        else:
            _draw_stacked(axes, survey, rows, depth)
    names = [f"batch {number:,}\n{counted(len(rows), 'row')}" for number, rows in picked.items()]
    axes.set(ylim=(len(picked) - 0.5, -0.5), xlabel=survey.unit)
    axes.set_xlim(left=0)
    axes.set_yticks(range(len(picked)), names, fontsize=9)
    axes.tick_params(axis="y", length=0)
    title = (
        "Some batches, with their rows end to end" if is_concat else "Some batches and their rows"
    )
    if report.fullness is not None:
        title += f"; batch_frames is {report.fullness:.1%} full on average"
    axes.set_title(title)

    legend = [Patch(color=USED, label="used")]
    if report.padding:
        legend.append(Patch(color=CHUNK, label=f"padding ({report.padding:.1%} of the epoch)"))
    if report.cropped_frames and not is_concat:
        legend.append(Patch(color=LOST, label="cropped off"))
    if is_concat and survey.settings.batch_frames:
        legend.append(Patch(color=CHUNK, label="room left under batch_frames"))
    axes.get_figure().legend(handles=legend, loc="outside lower center", ncols=len(legend))


def _draw_stacked(axes: Any, survey: Survey, rows: Rows, depth: int) -> None:
    """Draws a bar for each row: all of its sequence, what it takes of that, and its padding."""
    longest_first = np.argsort(-survey.inventory.lengths[rows.sequence], kind="stable")
    rows = rows[longest_first[_evenly(len(rows), MOST_ROWS)]]
    rates = survey.rates(rows.sequence)
    lengths = survey.inventory.lengths[rows.sequence] / rates
    starts = rows.start / rates
    widths = rows.width / rates
    height = 0.8 / len(rows)
    middles = depth - 0.4 + height * (np.arange(len(rows)) + 0.5)
    bar = {"height": 0.8 * height, "linewidth": 0}
    axes.barh(middles, widths, left=starts, color=CHUNK, **bar)
    axes.barh(middles, lengths, color=LOST, **bar)
    axes.barh(middles, np.minimum(widths, lengths - starts), left=starts, color=USED, **bar)


def _draw_end_to_end(axes: Any, survey: Survey, rows: Rows, depth: int) -> None:
    rates = survey.rates(rows.sequence)
    widths = rows.width / rates
    if survey.settings.batch_frames:
        form = survey.inventory.forms[rows.sequence[0]]
        limit = survey.inventory.limits(survey.settings)[form] / rates[0]
        axes.barh(depth, limit, 0.6, color=CHUNK)
    spans = list(zip(np.cumsum(widths) - widths, widths, strict=True))
    line_width = min(50 / len(rows), 1)
    axes.broken_barh(spans, (depth - 0.3, 0.6), fc=USED, ec="white", linewidth=line_width)


def _marked_lengths(survey: Survey) -> tuple[str, list[float]]:
    """Returns the lengths that decide what becomes of a sequence, and what they are called."""
    whole = survey.settings.whole
    if whole is None:
        return "chunk length", sorted({survey.chunk_lengths[0], survey.chunk_lengths[-1]})
    inventory = survey.inventory
    sequence = survey.visited[:1]
    form = inventory.forms[sequence[0]]
    rate = survey.rates(sequence)[0]
    if whole.max_length:
        return "max_length", [inventory.candidates[form].longest / rate]
    if survey.report.long_sequences:
        return "batch_frames", [inventory.limits(survey.settings)[form] / rate]
    return "", []


def _draw_lengths(axes: Any, survey: Survey) -> None:
    lengths = survey.lengths
    shortest_chunk = survey.chunk_lengths[0]
    longest_chunk = survey.chunk_lengths[-1]
    least = min(lengths[lengths > 0].min(), shortest_chunk)
    most = max(lengths.max(), longest_chunk)
    if most > 50 * np.median(lengths) or most > 50 * longest_chunk:
        bins = np.geomspace(least * 0.9, most * 1.1, 25)
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
    else:
        bins = np.linspace(0, most * 1.02, 25)
    has_chunks = survey.chunk_counts > 0
    axes.hist(
        [lengths[has_chunks], lengths[~has_chunks]],
        bins,
        stacked=True,
        color=[USED, LOST],
        label=["used", "left out"] if survey.settings.whole else ["gives chunks", "gives none"],
        edgecolor="white",
    )
    name, marked = _marked_lengths(survey)
    for length, label in zip(marked, [name, None], strict=False):
        axes.axvline(length, label=label, ymax=0.83, color=INK, linestyle="--")
    counted_as = "sequences" if survey.sequences.cut_from is None else "regions"
    axes.set(title="Lengths", xlabel=survey.unit, ylabel=counted_as)
    axes.set_ylim(top=axes.get_ylim()[1] * 1.25)
    axes.yaxis.get_major_locator().set_params(integer=True)
    axes.legend(loc="upper right", ncols=3, fontsize=8, columnspacing=1)


def _draw_losses(axes: Any, survey: Survey) -> None:
    report = survey.report
    frames_by_fate = {
        "used": report.frames_used,
        "off the grid": report.tail_frames,
        "too short": report.short_frames,
        "too long": report.long_frames,
        "cropped off": report.cropped_frames,
        "fills no batch": report.leftover_frames + report.trimmed_frames,
        "not drawn": report.unreached_frames,
        "not in every stream": report.unaligned_frames,
        "skipped": report.skipped_frames,
    }
    usual_fates = ["off the grid", "too short", "fills no batch"]
    if survey.settings.whole:
        usual_fates = ["too long", "cropped off", "fills no batch"]
    frames_by_fate = {
        fate: frames for fate, frames in frames_by_fate.items() if frames or fate in usual_fates
    }
    cures = {
        "off the grid": "set tail: overlap",
        "too short": "set short: pad",
        "too long": "raise batch_frames",
        "fills no batch": "set drop_last: false",
    }

    shares = []
    labels = []
    for fate, frames in frames_by_fate.items():
        share = 100 * frames / report.frames
        label = f"{share:.1f}%"
        if frames and fate in cures:
            label += f"   (to keep it, {cures[fate]})"
        shares.append(share)
        labels.append(label)
    colors = [{"used": USED, "skipped": SKIPPED}.get(fate, LOST) for fate in frames_by_fate]
    bars = axes.barh(list(frames_by_fate), shares, 0.6, color=colors)
    axes.bar_label(bars, labels, padding=4, color=INK)
    axes.set(title="Where the data goes", xlabel="% of frames", xlim=(0, 112))
    axes.tick_params(axis="y", length=0)
    axes.invert_yaxis()
