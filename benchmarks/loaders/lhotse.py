"""Lhotse over windows that are cut beforehand, with one sampler for each chunk length."""

import json
import random
from functools import cache, partial

import numpy as np
import torch
from lhotse import CutSet, Features, MonoCut, NumpyHdf5Writer, Recording, set_current_audio_backend
from lhotse.dataset import DynamicCutSampler, RoundRobinSampler, SimpleCutSampler
from torch.utils.data import DataLoader

from benchmarks.workloads import read_table

FRAME_RATE = 100  # Lhotse counts in seconds, so arrays need a rate


def sound_cut(key, paths):
    (_, first), *others = paths.items()
    cut = Recording.from_file(first, recording_id=key).to_cut()
    cut.custom = {stream: Recording.from_file(path) for stream, path in others}
    return cut


def array_cut(key, paths):
    (path,) = paths.values()
    folder, name = path.rsplit("/", 1)
    frames, width = np.load(path, mmap_mode="r").shape
    seconds = frames / FRAME_RATE
    features = Features(
        "array", frames, width, 1 / FRAME_RATE, FRAME_RATE, 0, seconds, "numpy_files", folder, name,
        recording_id=key, channels=0,
    )  # fmt: skip
    return MonoCut(key, 0, seconds, 0, features=features)


def scan(workload):
    tables = {stream: workload.table(stream) for stream in workload.streams}
    to_cut = sound_cut if workload.kind == "sound" else array_cut
    return [to_cut(key, {s: t[key] for s, t in tables.items()}) for key in workload.table()]


def is_whole(width, rate, cut):
    return round(cut.duration * rate) == width


def windows(cuts, width, rate):
    cuts = cuts.cut_into_windows(width / rate, hop=width // 2 / rate)
    return cuts.filter(partial(is_whole, width, rate))


def in_hdf5(workload):
    """Lhotse reads a whole npy file for each window, but only the span from HDF5."""
    manifest = workload.folder / "lhotse.jsonl"
    if not manifest.exists():
        with NumpyHdf5Writer(workload.folder / "lhotse.h5") as writer:
            cuts = CutSet(scan(workload)).copy_feats(writer)
        cuts.to_file(manifest)
    return list(CutSet.from_file(manifest))


@cache
def manifests(workload):
    cuts = scan(workload) if workload.kind == "sound" else in_hdf5(workload)
    drawn = random.Random(0).choices(workload.chunk_lengths, k=len(cuts))
    groups = {}
    for cut, width in zip(cuts, drawn, strict=True):
        groups.setdefault(width, []).append(cut)
    rate = cuts[0].sampling_rate
    return [windows(CutSet(group), width, rate).to_eager() for width, group in groups.items()]


def write_lazy_manifest(workload):
    """For a corpus too large to hold as objects. Data preparation, so it is done once."""
    target, draft = workload.folder / "cuts.jsonl", workload.folder / "cuts.draft"
    if target.exists():
        return
    table = read_table(workload.scp("speech"))
    lines = {p: json.dumps(sound_cut("@id", {"": p}).to_dict()) for p in set(table.values())}
    with open(draft, "w") as file:
        file.writelines(lines[path].replace("@id", key) + "\n" for key, path in table.items())
    draft.rename(target)


class Windows:
    """Stacks equal cuts directly, which is faster than Lhotse's padding collation."""

    def __init__(self, workload):
        self.first, *self.others = workload.streams
        self.sound = workload.kind == "sound"

    def __getitem__(self, cuts):
        rows = {self.first: [c.load_audio()[0] if self.sound else c.load_features() for c in cuts]}
        rows |= {stream: [c.load_custom(stream)[0] for c in cuts] for stream in self.others}
        batch = {stream: torch.from_numpy(np.stack(chunks)) for stream, chunks in rows.items()}
        return [cut.recording_id for cut in cuts], batch


def make(workload, workers):
    set_current_audio_backend("LibsndfileBackend")
    common = {"max_cuts": workload.settings["batch_size"], "shuffle": True, "drop_last": True}
    lazy = workload.folder / "cuts.jsonl"
    if lazy.exists():
        cuts = CutSet.from_jsonl_lazy(lazy)
        rate = next(iter(cuts)).sampling_rate
        sampler = DynamicCutSampler(windows(cuts, *workload.chunk_lengths, rate), **common)
    else:
        samplers = [SimpleCutSampler(cuts, **common) for cuts in manifests(workload)]
        sampler = RoundRobinSampler(*samplers, randomize=True)
    loader = DataLoader(
        Windows(workload),
        batch_size=None,
        sampler=sampler,
        num_workers=workers,
        persistent_workers=workers > 0,
    )

    def build_iter(epoch):
        sampler.set_epoch(epoch)
        return iter(loader)

    return build_iter
