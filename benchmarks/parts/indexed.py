"""From a million sequences in tables to a hundred million in an index."""

from time import perf_counter

import numpy as np
import torch  # noqa: F401 (its memory is not counted)
import yaml

import seqchunk.recipe
from benchmarks.extras import many_sequences
from benchmarks.processes import PrivateMemory, fresh
from benchmarks.tables import table, text, verdict
from benchmarks.timing import medians
from seqchunk.catalog.streams import Column, Sequences, Stream
from seqchunk.corpus import sequences_of
from seqchunk.prepared.output import staged
from seqchunk.prepared.writing import add_locations, store_stream
from seqchunk.sources.files import IndexedFiles

FIGURES = ("open, s", "first batch, s", "resume, s", "private memory, MB")
PART, SPEAKERS = 10**6, 10_000


def index_of(extra, count):
    """Written as `seqchunk index` merges its pieces, from the headers of a few real files."""
    folder = extra / f"indexed-{count}"
    if folder.exists():
        return folder / "recipe.yaml"
    few = many_sequences(extra, 1000)
    real = sequences_of(seqchunk.Corpus({"speech": few.scp("speech")})).streams["speech"]
    files, classes = real.source, [f"speaker{number:05}" for number in range(SPEAKERS)]

    def parts():
        for first in range(0, count, PART):
            numbers = np.arange(first, min(first + PART, count))
            items = numbers % len(files.lengths)
            entries, headers = files.entries_at(items), files.headers.take(items)
            layout_of = files.layout_of[items]
            source = IndexedFiles(files.format, entries, headers, files.layouts, layout_of)
            yield Sequences(
                [f"utt{number:09}" for number in numbers.tolist()],
                {"speech": Stream.of(real.spec, source)},
                {"speaker": Column(numbers * 7919 % SPEAKERS, classes)},
            )

    with staged(folder) as new:
        for name in ("speech", "speaker"):
            store_stream(parts(), name, new / name, add_locations)
        data = {name: {"path": name, "type": "indexed"} for name in ("speech", "speaker")}
        settings = yaml.safe_load(few.recipe.read_text()) | {"data": data}
        (new / "recipe.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    return folder / "recipe.yaml"


def start(recipe, settings):
    private = PrivateMemory()
    begun = perf_counter()
    factory = seqchunk.from_recipe(recipe, **settings)
    opened = perf_counter()
    batches = factory.build_iter(1)
    next(batches)
    started = perf_counter()
    state = {**batches.state_dict(), "step": len(batches) - 1}
    batches.close()
    del factory, batches
    factory = seqchunk.from_recipe(recipe, **settings)
    reopened = perf_counter()
    next(factory.resume(state))
    times = opened - begun, started - opened, perf_counter() - reopened
    return dict(zip(FIGURES, (*times, private.peak), strict=True))


def state_in(recipe, settings, epoch):
    with seqchunk.from_recipe(recipe, **settings).build_iter(epoch) as batches:
        return batches.state_dict()


def resume(recipe, settings, state):
    factory = seqchunk.from_recipe(recipe, **settings)
    begun = perf_counter()
    with factory.resume(state) as batches:
        next(batches)
        return {"seconds": perf_counter() - begun}


def late_resume(bench, count):
    recipe = index_of(bench.extra, count)
    # With a range of lengths no two passes are equally long, and each epoch is about one pass.
    settings = {"chunk_length": "16000-32000", "steps_per_epoch": count // 2}
    row = {"sequences": f"{count:,}"}
    for epoch in (0, 100):
        state = fresh(state_in, recipe, settings, epoch)
        runs = [fresh(resume, recipe, settings, state) for _ in range(bench.rounds)]
        row[f"epoch {epoch}, s"] = medians(runs)["seconds"]
    ratio = row["epoch 100, s"] / row["epoch 0, s"]
    note = "From a newly opened index to the first batch, with a range of lengths."
    rows = [row | {"ratio": f"{text(ratio)} ({verdict(2, ratio <= 2)})"}]
    return table("Resuming in epoch 100 against epoch 0", note, rows, row | {"ratio": ratio})


def run(bench):
    million = round(1e6 * bench.scale)
    cases = {
        f"{million:,}, from tables": (
            many_sequences(bench.extra, million).recipe,
            {},
            (3, 0.5, 0.5, 250),
        ),
        f"{10 * million:,}, indexed, whole passes": (
            index_of(bench.extra, 10 * million),
            {},
            (0.5, 4, 4, 1200),
        ),
        f"{100 * million:,}, indexed, {million:,} to an epoch": (
            index_of(bench.extra, 100 * million),
            {"num_samples_per_epoch": million},
            (0.5, 3, 3, 500),
        ),
    }
    rows, measured = [], {}
    for name, (recipe, settings, targets) in cases.items():
        found = medians([fresh(start, recipe, settings) for _ in range(bench.rounds)])
        cells = {
            figure: f"{text(found[figure])} ({verdict(target, found[figure] <= target)})"
            for figure, target in zip(FIGURES, targets, strict=True)
        }
        rows.append({"sequences": name} | cells)
        measured[name] = found
    note = (
        "Nine chunks to a sequence, whose entries repeat a few files. Resuming is from a newly"
        " opened factory to the epoch's last batch. Memory is the peak of private memory above the"
        " imports. The largest index takes about 15 GB on disk, and minutes to write once."
    )
    yield table("Large corpora", note, rows, measured)
    yield late_resume(bench, million)
