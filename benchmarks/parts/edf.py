"""Peak memory and speed over a shuffled epoch of one long EDF or BDF file, beside edfio."""

from time import perf_counter

import edfio
import numpy as np
import torch

from benchmarks.extras import once
from benchmarks.processes import PrivateMemory, fresh, megabytes
from benchmarks.tables import table
from benchmarks.timing import medians
from seqchunk import from_recipe

CHANNELS = 8
RATE = 256
CHUNK_SECONDS = 30
BATCH_SIZE = 16
RECORD_COUNT = slice(236, 244)


def long_eeg(folder, suffix, minutes):
    """edfio writes one minute, whose records are then repeated."""

    def write(made):
        path = made.folder / f"night.{suffix}"
        file_type = edfio.Bdf if suffix == "bdf" else edfio.Edf
        signal_type = edfio.BdfSignal if suffix == "bdf" else edfio.EdfSignal
        noise = np.random.default_rng(0).normal(0, 30, (CHANNELS, 60 * RATE))
        minute = file_type([signal_type(row, RATE, label=f"E{n}") for n, row in enumerate(noise)])
        content = minute.to_bytes()
        header = bytearray(content[: minute.bytes_in_header_record])
        header[RECORD_COUNT] = str(60 * minutes).ljust(8).encode()
        with open(path, "wb") as file:
            file.write(header)
            file.writelines([content[len(header) :]] * minutes)
        chunk = f"{CHUNK_SECONDS}s"
        settings = {"chunk_length": chunk, "chunk_shift": chunk, "batch_size": BATCH_SIZE}
        return {"data": {"eeg": path.name}, **settings, "shuffle": True, "drop_last": False}

    return once(folder / f"eeg-{suffix}-{minutes}", write)


def seqchunk_batches(workload):
    for _, batch in from_recipe(workload.recipe).build_iter(1):
        yield batch["eeg"]


def edfio_batches(workload):
    (path,) = workload.folder.glob("night.*")
    file = edfio.read_bdf(path) if path.suffix == ".bdf" else edfio.read_edf(path)
    starts = np.random.default_rng(0).permutation(np.arange(0, file.duration, CHUNK_SECONDS))
    for first in range(0, len(starts), BATCH_SIZE):
        of_batch = starts[first : first + BATCH_SIZE].tolist()
        batch = np.empty((len(of_batch), CHUNK_SECONDS * RATE, CHANNELS), np.float32)
        for row, start in zip(batch, of_batch, strict=True):
            for channel, signal in enumerate(file.signals):
                row[:, channel] = signal.get_data_slice(start, start + CHUNK_SECONDS)
        yield torch.from_numpy(batch)


CONTENDERS = {"seqchunk": seqchunk_batches, "edfio": edfio_batches}


def epoch(name, workload):
    imports = megabytes("VmRSS")
    private = PrivateMemory()
    begun = perf_counter()
    chunks = sum(map(len, CONTENDERS[name](workload)))
    return {
        "chunks a second": chunks / (perf_counter() - begun),
        "private, MB": private.peak,
        "resident, MB": megabytes("VmHWM") - imports,
    }


def run(bench):
    rows = []
    for suffix in "edf", "bdf":
        for hours in 1, 10:
            minutes = max(round(60 * hours * bench.scale), 1)
            workload = long_eeg(bench.extra, suffix, minutes)
            runs = {name: [] for name in CONTENDERS}
            for _ in range(bench.rounds):
                for name in CONTENDERS:
                    runs[name].append(fresh(epoch, name, workload))
            for name, of_one in runs.items():
                cells = {key: value for key, value in medians(of_one).items() if key != "runs"}
                rows.append({"file": suffix.upper(), "hours": minutes / 60, "": name} | cells)
    note = (
        f"One file of {CHANNELS} channels at {RATE} Hz, in shuffled chunks of {CHUNK_SECONDS} s."
        " The time includes opening it. edfio reads slices in one thread. Memory is the peak above"
        " the imports, and resident memory includes the pages of a mapped file."
    )
    yield table("A long EDF or BDF file", note, rows)
