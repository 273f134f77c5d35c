"""Lhotse over whole utterances, in the buckets that its manual advises for recognition."""

import warnings
from operator import itemgetter

import torch
from lhotse import CutSet, MonoCut, Recording, SupervisionSegment, set_current_audio_backend
from lhotse.dataset import AudioSamples, DynamicBucketingSampler, K2SpeechRecognitionDataset
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

from benchmarks.utterances import LIMIT_SECONDS
from benchmarks.workloads import read_table

BUCKETS = 30


def bucketing_sampler(cuts, **options):
    warnings.filterwarnings("ignore", "You are using DynamicBucketingSampler with an eagerly")
    return DynamicBucketingSampler(cuts, max_duration=LIMIT_SECONDS, shuffle=True, **options)


def bucketed_seconds(seconds, **options):
    """Yields the durations in each batch of one epoch."""
    cuts = CutSet([MonoCut(str(number), 0, length, 0) for number, length in enumerate(seconds)])
    for batch in bucketing_sampler(cuts, drop_last=True, **options):
        yield [cut.duration for cut in batch]


def prepared_cuts(workload):
    """Data preparation, so it is done once. The cuts are held in memory, which is fastest."""
    manifest = workload.folder / "lhotse.jsonl"
    if not manifest.exists():
        cuts = []
        for path in sorted(workload.folder.rglob("*.trans.txt")):
            for key, text in read_table(path).items():
                cut = Recording.from_file(path.with_name(f"{key}.flac")).to_cut()
                cut.supervisions = [SupervisionSegment(key, key, 0, cut.duration, text=text)]
                cuts.append(cut)
        CutSet(cuts).to_file(manifest)
    return CutSet.from_file(manifest).to_eager()


class PlainPadding:
    """Gives what `K2SpeechRecognitionDataset` gives, without Lhotse's checks and collation."""

    def __getitem__(self, cuts):
        rows = [torch.from_numpy(cut.load_audio()[0]) for cut in cuts]
        supervisions = {
            "num_samples": torch.tensor([len(row) for row in rows]),
            "text": [cut.supervisions[0].text for cut in cuts],
        }
        return {"inputs": pad_sequence(rows, batch_first=True), "supervisions": supervisions}


def make(workload, workers, plain=False):
    """Returns a function from an epoch's number to each batch's lengths and texts."""
    set_current_audio_backend("LibsndfileBackend")
    sampler = bucketing_sampler(prepared_cuts(workload), num_buckets=BUCKETS)
    dataset = PlainPadding() if plain else K2SpeechRecognitionDataset(input_strategy=AudioSamples())
    loader = DataLoader(dataset, batch_size=None, sampler=sampler, num_workers=workers)
    lengths_and_texts = itemgetter("num_samples", "text")

    def build_iter(epoch):
        sampler.set_epoch(epoch)
        return (lengths_and_texts(batch["supervisions"]) for batch in loader)

    return build_iter
