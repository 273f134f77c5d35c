"""One page about an epoch: a few sequences with their chunks, the lengths and the losses."""

import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from seqchunk._util.atomic import replacing
from seqchunk.cli.outcome import amount
from seqchunk.cli.survey import Survey
from seqchunk.errors import ConfigError, counted, import_extra

FORMATS = ("png", "svg", "pdf")
SEQUENCES, LANES, CHUNKS_ACROSS, MOST_CHUNKS = 5, 4, 10, 40
USED, CHUNK, LOST, SKIPPED, INK = "#1f5f99", "#c5ddf2", "#e8892b", "#bbbbbb", "#333333"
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


def check_can_draw(path: Path) -> None:
    import_extra("matplotlib", "plot")
    if path.suffix[1:].lower() not in FORMATS:
        raise ConfigError(f"--plot must name a .png, .svg or .pdf file, got {path}")
    if not path.parent.is_dir():
        raise ConfigError(f"--plot: there is no folder {path.parent}: make it first")


def draw(survey: Survey, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    report, ranks = survey.report, survey.order.world_size
    with rc_context(_STYLE), warnings.catch_warnings(), replacing(path) as draft:
        warnings.filterwarnings("ignore", "Glyph .* missing")
        shown, widest = _recordings(survey), max(survey.widths)
        longest = max(each.length for each in shown)
        limit = min(max(longest, widest), CHUNKS_ACROSS * widest) * 1.02
        has_overview = survey.sequences.cut_from is not None and longest > limit
        heights = (3, 1.4, 2) if has_overview else (3, 2)
        figure: Any = Figure((10, 1.44 * sum(heights)), layout="constrained")
        figure.get_layout_engine().set(w_pad=0.1, h_pad=0.1)
        top, *middle, bottom = figure.subfigures(len(heights), height_ratios=heights)
        _starts(top.subplots(), survey, shown, limit)
        if has_overview:
            _overview(middle[0].subplots(), survey, shown)
        left, right = bottom.subplots(1, 2)
        _lengths(left, survey)
        _losses(right, survey)
        figure.suptitle(
            f"Epoch {report.epoch}: {counted(report.chunks, 'chunk')} from "
            f"{counted(report.sequences, 'sequence')}, in {counted(report.batches, 'batch')}"
            f"{f' on each of {ranks} ranks' if ranks > 1 else ''}",
            fontsize=14,
        )
        figure.savefig(draft, format=path.suffix[1:].lower(), dpi=110)


@dataclass
class _Recording:
    """A sequence of the corpus itself, in the survey's unit."""

    name: str
    length: float
    regions: list[tuple[float, float]]
    """The start and length of each."""
    chunks: list[tuple[float, float, int]] = field(default_factory=list)
    """The start, end and batch of each."""
    covered: list[tuple[float, float]] = field(default_factory=list)
    """The start and length of each chunk, without its padding."""


def _recordings(survey: Survey) -> list[_Recording]:
    """A few, from the longest to the shortest. Where spans are skipped, a few that have some."""
    visited, cut = survey.visited, survey.sequences.cut_from
    owner, lengths = visited if cut is None else cut.sequence[visited], survey.planner.uncut_lengths
    sizes = lengths[owner] / survey.rates(visited)
    firsts = np.flatnonzero(np.diff(owner, prepend=-1))
    has_gaps = (
        np.add.reduceat(survey.planner.catalog.lengths[visited], firsts) < lengths[owner[firsts]]
    )
    if cut is not None and has_gaps.any():
        firsts = firsts[has_gaps]
    by_length = firsts[np.argsort(sizes[firsts], kind="stable")]
    picks = np.linspace(len(by_length) - 1, 0, SEQUENCES).round().astype(int)
    shown: list[_Recording] = []
    within: dict[int, tuple[_Recording, float, float]] = {}
    for first in dict.fromkeys(by_length[picks].tolist()):
        sequence, rate = int(visited[first]), float(survey.rates(visited[first]))
        name = survey.sequences.ids[sequence]
        recording = _Recording(name if len(name) < 26 else f"…{name[-24:]}", sizes[first], [])
        shown.append(recording)
        for row in [sequence] if cut is None else cut.rows_of(owner[first : first + 1]).tolist():
            start = 0 if cut is None else cut.start[row] / rate
            length = survey.planner.assembly.alignment.lengths[row] / rate
            recording.regions.append((start, length))
            within[row] = recording, start, length
    done = 0
    for part in survey.whole.batches():
        rows, step = part.rows, np.repeat(np.arange(len(part)), part.sizes) + done + 1
        rates, done = survey.rates(rows.sequence), done + len(part)
        starts, widths = rows.start / rates, rows.width / rates
        for row in np.flatnonzero(np.isin(rows.sequence, list(within))).tolist():
            recording, origin, length = within[rows.sequence[row]]
            start = origin + starts[row]
            recording.chunks.append((start, start + widths[row], step[row]))
            recording.covered.append((start, min(widths[row], length - starts[row])))
    return shown


def _bar(axes: Any, recording: _Recording, top: float, limit: float) -> None:
    layers = {SKIPPED: [(0.0, recording.length)], LOST: recording.regions, USED: recording.covered}
    for color, spans in layers.items():
        visible = [span for span in spans if span[0] < limit]
        axes.broken_barh(visible, (top, 0.5), color=color, linewidth=0, antialiased=False)


def _overview(axes: Any, survey: Survey, shown: list[_Recording]) -> None:
    limit = max(recording.length for recording in shown) * 1.02
    for depth, recording in enumerate(shown):
        _bar(axes, recording, depth - 0.25, limit)
    axes.set(xlim=(0, limit), ylim=(len(shown) - 0.5, -0.5), xlabel=survey.unit)
    axes.set_yticks(range(len(shown)), [recording.name for recording in shown], fontsize=9)
    axes.tick_params(axis="y", length=0)
    axes.set_title("The same sequences, whole")


def _starts(axes: Any, survey: Survey, shown: list[_Recording], limit: float) -> None:
    from matplotlib.patches import Patch

    depth, ticks = 0.0, {}
    for recording in shown:
        ticks[depth + 0.25] = f"{recording.name}\n{amount(recording.length, survey.unit)}"
        _bar(axes, recording, depth, limit)
        chunks = sorted(chunk for chunk in recording.chunks if chunk[0] < limit)
        ends: list[float] = []
        for start, stop, step in chunks[:: -(-len(chunks) // MOST_CHUNKS) or 1]:
            lane = next((n for n, end in enumerate(ends) if end <= start + 1e-9), len(ends))
            if lane == LANES:
                continue
            ends[lane : lane + 1] = [stop]
            y = depth + 0.65 + lane
            axes.broken_barh([(start, stop - start)], (y, 0.85), fc=CHUNK, ec=USED, linewidth=0.6)
            middle = (start + min(stop, limit)) / 2
            axes.text(middle, y + 0.46, step, ha="center", va="center", fontsize=8, clip_on=True)
        depth += 1.6 + max(len(ends), 1)
    axes.set(xlim=(0, limit), ylim=(depth - 0.6, -0.5), xlabel=survey.unit)
    axes.set_yticks(list(ticks), list(ticks.values()), fontsize=9)
    axes.tick_params(axis="y", length=0)
    what = "The starts of some" if shown[0].length > limit else "Some"
    axes.set_title(f"{what} sequences, from the longest to the shortest, and their chunks")
    keys = [
        Patch(color=USED, label="used"),
        Patch(color=LOST, label="left out of this epoch"),
        Patch(fc=CHUNK, ec=USED, label="a chunk, with the number of its batch"),
    ]
    if survey.sequences.cut_from is not None:
        keys.insert(2, Patch(color=SKIPPED, label="skipped, or in no region"))
    axes.get_figure().legend(handles=keys, loc="outside lower center", ncols=len(keys))


def _lengths(axes: Any, survey: Survey) -> None:
    sizes, low, high = survey.sizes, min(survey.widths), max(survey.widths)
    least, most = min(sizes[sizes > 0].min(), low), max(sizes.max(), high)
    if most > 50 * np.median(sizes) or most > 50 * high:
        bins = np.geomspace(least * 0.9, most * 1.1, 25)
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
    else:
        bins = np.linspace(0, most * 1.02, 25)
    has_chunks = survey.chunks_of > 0
    axes.hist(
        [sizes[has_chunks], sizes[~has_chunks]],
        bins,
        stacked=True,
        color=[USED, LOST],
        label=["gives chunks", "gives none"],
        edgecolor="white",
    )
    axes.axvline(low, ymax=0.83, color=INK, linestyle="--", label="chunk length")
    axes.axvline(high, ymax=0.83, color=INK, linestyle="--", visible=high > low)
    counted_as = "sequences" if survey.sequences.cut_from is None else "regions"
    axes.set(title="Lengths", xlabel=survey.unit, ylabel=counted_as)
    axes.set_ylim(top=axes.get_ylim()[1] * 1.25)
    axes.yaxis.get_major_locator().set_params(integer=True)
    axes.legend(loc="upper right", ncols=3, fontsize=8, columnspacing=1)


def _losses(axes: Any, survey: Survey) -> None:
    report = survey.report
    bars = [
        ("used", report.frames_used, ""),
        ("off the grid", report.tail_frames, "tail: overlap"),
        ("too short", report.short_frames, "short: pad"),
        ("fills no batch", report.leftover_frames + report.trimmed_frames, "drop_last: false"),
    ]
    rarer = {
        "not drawn": report.unreached_frames,
        "not in every stream": report.unaligned_frames,
        "skipped": report.skipped_frames,
    }
    bars += [(name, frames, "") for name, frames in rarer.items() if frames]
    names, shares = [name for name, _, _ in bars], [100 * n / report.frames for _, n, _ in bars]
    colors = [{"used": USED, "skipped": SKIPPED}.get(name, LOST) for name in names]
    drawing = axes.barh(names, shares, 0.6, color=colors)
    labels = [
        f"{share:.1f}%{f'   (to keep it, set {cure})' if cure and frames else ''}"
        for share, (_, frames, cure) in zip(shares, bars, strict=True)
    ]
    axes.bar_label(drawing, labels, padding=4, color=INK)
    axes.set(title="Where the data goes", xlabel="% of frames", xlim=(0, 112))
    axes.tick_params(axis="y", length=0)
    axes.invert_yaxis()
