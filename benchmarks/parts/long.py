"""Peak memory on one ten-hour recording."""

from benchmarks import loaders
from benchmarks.extras import RATE, long_recording
from benchmarks.processes import fresh, megabytes
from benchmarks.tables import table
from benchmarks.timing import epoch

MEMORY = {"128MiB": 2**27, "1GiB": 2**30}


def peak(name, workload, workers, **settings):
    imports = megabytes("VmRSS")
    result = epoch(name, workload, workers, warm=False, **settings)
    return {"peak": megabytes("VmHWM") - imports, **result}


def run(bench):
    minutes, rows, measured = round(600 * bench.scale), [], {}
    for extension in "wav", "flac":
        workload = long_recording(bench.extra, extension, minutes)
        row, results = {"file": extension.upper()}, measured.setdefault(extension, {})
        for memory in MEMORY:
            results[memory] = fresh(peak, "seqchunk", workload, None, memory=memory)
            row[f"seqchunk, `memory: {memory}`"] = results[memory]["peak"]
        for name in bench.peers:
            if (name, extension) == ("espnet", "flac"):  # the same peak as on WAV, far more slowly
                continue
            results[name] = fresh(peak, name, workload, 0)
            row[loaders.LABELS[name]] = results[name]["peak"]
        over = max(results[memory]["peak"] - size / 1e6 for memory, size in MEMORY.items())
        rows.append(row | {"most above `memory`": max(0.0, over)})
    batch = 4 * workload.settings["batch_size"] * workload.settings["chunk_length"] / 1e6
    note = (
        f"Peak MB above the imports in one run, for {minutes / 60:g} hours at {RATE} Hz. A batch is"
        f" {batch:.0f} MB. Peers run without workers, and so without prefetch."
    )
    yield table("Long recordings", note, rows, measured)
