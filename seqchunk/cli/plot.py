"""Draws one page about an epoch: a few sequences with their chunks, the lengths and the losses."""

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

FORMATS = ("png", "svg", "pdf")
SEQUENCES_SHOWN = 5
LONGEST_NAME = 25
CHUNKS_ACROSS = 10
"""The top panel is at most as wide as this many chunks."""
MOST_CHUNKS = 40
MOST_LANES = 4
"""Overlapping chunks are drawn below each other, in up to this many lanes."""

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

    shown = _sequences_to_show(survey)
    longest_chunk = max(survey.chunk_lengths)
    longest_shown = max(sequence.length for sequence in shown)
    x_limit = min(max(longest_shown, longest_chunk), CHUNKS_ACROSS * longest_chunk) * 1.02
    has_overview = survey.sequences.cut_from is not None and longest_shown > x_limit
    heights = (3, 1.4, 2) if has_overview else (3, 2)

    with rc_context(_STYLE), warnings.catch_warnings(), replacing(path) as draft:
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure: Any = Figure((10, 1.44 * sum(heights)), layout="constrained")
        figure.get_layout_engine().set(w_pad=0.1, h_pad=0.1)
        top, *middle, bottom = figure.subfigures(len(heights), height_ratios=heights)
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
    return (
        f"Epoch {report.epoch}: {counted(report.chunks, 'chunk')} from "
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


def _draw_lengths(axes: Any, survey: Survey) -> None:
    lengths = survey.lengths
    shortest_chunk = min(survey.chunk_lengths)
    longest_chunk = max(survey.chunk_lengths)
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
        label=["gives chunks", "gives none"],
        edgecolor="white",
    )
    dashed = {"ymax": 0.83, "color": INK, "linestyle": "--"}
    axes.axvline(shortest_chunk, label="chunk length", **dashed)
    axes.axvline(longest_chunk, visible=longest_chunk > shortest_chunk, **dashed)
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
        "fills no batch": report.leftover_frames + report.trimmed_frames,
    }
    rarer_fates = {
        "not drawn": report.unreached_frames,
        "not in every stream": report.unaligned_frames,
        "skipped": report.skipped_frames,
    }
    frames_by_fate |= {fate: frames for fate, frames in rarer_fates.items() if frames}
    cures = {
        "off the grid": "tail: overlap",
        "too short": "short: pad",
        "fills no batch": "drop_last: false",
    }

    shares = []
    labels = []
    for fate, frames in frames_by_fate.items():
        share = 100 * frames / report.frames
        label = f"{share:.1f}%"
        if frames and fate in cures:
            label += f"   (to keep it, set {cures[fate]})"
        shares.append(share)
        labels.append(label)
    colors = [{"used": USED, "skipped": SKIPPED}.get(fate, LOST) for fate in frames_by_fate]
    bars = axes.barh(list(frames_by_fate), shares, 0.6, color=colors)
    axes.bar_label(bars, labels, padding=4, color=INK)
    axes.set(title="Where the data goes", xlabel="% of frames", xlim=(0, 112))
    axes.tick_params(axis="y", length=0)
    axes.invert_yaxis()
