"""One panel for each workload: every contender's rate on a linear scale."""

from matplotlib.figure import Figure

from benchmarks.loaders import LABELS
from benchmarks.tables import text

TITLES = {
    "separation": "separation: three WAV streams",
    "features": "features: npy",
    "meetings": "meetings: long WAV",
    "sensors": "sensors: tiny chunks",
    "speaker": "speaker: FLAC, first epoch",
    "packed": "speaker: packed (peers read WAV copies)",
}
OURS, PEERS = "#1f6fb4", "#b4b9bf"


def draw(results, path):
    measured = dict(results["parts"]["throughput"][0]["measured"]["workloads"])
    if "reuse" in results["parts"]:
        measured["packed"] = results["parts"]["reuse"][0]["measured"]["packed"]
    panels = [name for name in TITLES if name in measured]
    rows = (len(panels) + 1) // 2
    figure = Figure(figsize=(10, 0.8 + 1.75 * rows), dpi=120, layout="constrained")
    figure.get_layout_engine().set(hspace=0.1, wspace=0.06)
    for place, name in enumerate(panels, 1):
        panel(figure.add_subplot(rows, 2, place), TITLES[name], measured[name])
    figure.suptitle("Batches delivered, in GB/s (longer is better)", fontweight="bold")
    figure.supxlabel(
        f"Each panel has its own scale. {results['machine']}; warm page cache; medians;"
        " peers at their best worker count.",
        fontsize=9,
        color="#555555",
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def panel(axes, title, results):
    rates = {label: results[name]["rate"] for name, label in LABELS.items() if name in results}
    notes = [text(float(f"{rate:.2g}")) for rate in rates.values()]
    if "ESPnet" in rates:
        notes[0] += f"  ({rates['seqchunk'] / rates['ESPnet']:.1f}x ESPnet)"
    bars = axes.barh(list(rates), list(rates.values()), 0.7, color=[OURS, PEERS, PEERS, PEERS])
    axes.bar_label(bars, notes, padding=4)
    axes.set_title(title, loc="left", fontsize=11)
    axes.set(xlim=(0, 1.7 * max(rates.values())), xticks=[])
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
