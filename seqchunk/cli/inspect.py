"""`seqchunk inspect`: an epoch in words, as a picture, or as files to listen to."""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from seqchunk.cli import plot
from seqchunk.cli.choosing import open_epochs
from seqchunk.cli.outcome import Outcome, amount, size
from seqchunk.cli.survey import Survey
from seqchunk.epochs import Epochs, next_delivery
from seqchunk.errors import counted
from seqchunk.factory import corpus_planner
from seqchunk.prepared.folders import check_free, file_name, resolved, staged

CLASSES_SHOWN = 6


def execute(arguments: Namespace) -> Outcome:
    if arguments.plot is not None:
        plot.check_can_draw(resolved(arguments.plot))
    if arguments.dump is not None:
        check_free(resolved(arguments.dump))
    epochs = open_epochs(arguments)
    survey = Survey(epochs, arguments.epoch)
    facts = survey.facts()
    lines = _describe(facts)
    if arguments.dump is not None:
        with staged(resolved(arguments.dump)) as folder:
            _dump(epochs, arguments.epoch, folder)
        lines.append(("first batch", arguments.dump))
    if arguments.plot is not None:
        plot.draw(survey, resolved(arguments.plot))
        lines.append(("picture", arguments.plot))
    return Outcome("\n".join(f"{title:<12} {text}" for title, text in lines), facts)


def _describe(facts: dict[str, Any]) -> list[tuple[str, str]]:
    unit, memory = facts["unit"], facts["memory"]

    def of_the_total(key: str) -> str:
        share = facts[key] / facts["total"]
        return f"{amount(facts[key], unit)} of {amount(facts['total'], unit)} ({share:.1%})"

    def spread(lengths: dict[str, float]) -> str:
        low, p10, median, p90, high = (amount(each, unit) for each in lengths.values())
        return low if low == high else f"{low} to {high}; median {median}, 80% in {p10} to {p90}"

    drawn_by = f", as drawn by {' and '.join(facts['drawn_by'])}" if facts["drawn_by"] else ""
    lines = [
        (f"epoch {facts['epoch']}", _batches(facts)),
        ("used", of_the_total("used") + drawn_by),
    ]
    if facts["skipped"]:
        lines.append(("skipped", of_the_total("skipped")))
    lines += [("left out", cause) for cause in facts["left_out"] or ["nothing"]]
    lines.append(("sequences", spread(facts["sequence_lengths"])))
    lines.append(("chunks", spread(facts["chunk_lengths"])))
    lines += [(name, _shares(chunks)) for name, chunks in facts["classes"].items()]
    if facts["rounds"]:
        lines.append(("goes round", _rounds(facts["rounds"], unit)))
    for name, counts in facts["random"].items():
        pool = counted(counts["sequences"], "sequence")
        lines.append((name, f"draws from {counts['drawn']:,} of its {pool}"))
    mixing = f"{facts['sequences_in_a_batch']:.1f} different sequences in an average batch"
    held = (
        f"up to {size(memory['prefetch'] + memory['cache'])} on a rank: "
        f"{size(memory['prefetch'])} of batches made ahead ({size(memory['batch'])} each), "
        f"{size(memory['cache'])} of cached frames"
    )
    lines += [("mixing", mixing), ("memory", held), *_kept(memory)]
    return lines + [("slow", warning) for warning in facts["slow"]]


def _batches(facts: dict[str, Any]) -> str:
    ranks, batch_size = facts["world_size"], facts["batch_size"]
    full = facts["chunks"] == facts["batches"] * batch_size * ranks
    return (
        f"{counted(facts['batches'], 'batch')} of {'' if full else 'up to '}{batch_size}"
        f"{f' on each of {ranks} ranks' if ranks > 1 else ''}: "
        f"{counted(facts['chunks'], 'chunk')} from {counted(facts['sequences'], 'sequence')}"
    )


def _kept(memory: dict[str, int]) -> list[tuple[str, str]]:
    kept, wanted = memory["kept"], memory["to_keep_all"]
    if not wanted:
        return []
    if kept == wanted:
        return [("kept", f"all {size(kept)} of frames that are costly to read, for later epochs")]
    text = (
        f"{size(kept)} of the {size(wanted)} of frames that are costly to read ({kept / wanted:.0%}"
        "); the rest is read again in each epoch, unless you raise memory"
    )
    return [("kept", text)]


def _shares(chunks: dict[str, int]) -> str:
    total, order = sum(chunks.values()), sorted(chunks, key=lambda name: -chunks[name])
    shares = [f"{name} {100 * chunks[name] / total:.3g}%" for name in order]
    absent = sum(not count for count in chunks.values())
    note = f" ({absent:,} without a chunk)" if absent else ""
    return f"{counted(len(chunks), 'class')}{note}: {_both_ends(shares)}"


def _rounds(classes: dict[str, dict[str, float]], unit: str) -> str:
    ranked = sorted(classes.items(), key=lambda pair: -pair[1]["times"])
    return _both_ends(
        [
            f"{name} {each['times']:,.2f} times ({amount(each['size'], unit)})"
            for name, each in ranked
        ]
    )


def _both_ends(items: list[str]) -> str:
    if len(items) > CLASSES_SHOWN:
        items = [*items[: CLASSES_SHOWN // 2], "...", *items[-CLASSES_SHOWN // 2 :]]
    return ", ".join(items)


def _dump(epochs: Epochs, epoch: int, folder: Path) -> None:
    """Audio as a file for each chunk, other streams as one array each, and the rest as JSON."""
    with epochs.open(epoch) as batches:
        ids, batch, rows, _ = next_delivery(batches)
    assembly = corpus_planner(epochs).assembly
    regions = assembly.sequences.cut_from
    starts = rows.start if regions is None else rows.start + regions.start[rows.sequence]
    listing: dict[str, Any] = {"ids": ids, "chunk_starts": starts.tolist()}
    if assembly.random:
        listing["drawn_ids"] = {name: assembly.ids_in(name, rows) for name in assembly.random}
    masks = [f"{name}_mask" for name in assembly.with_mask]
    for number, (name, tensor) in enumerate(batch.items()):
        if name in assembly.origins and (layout := assembly.layout(name, rows)).is_audio:
            (place := folder / file_name(number, name)).mkdir()
            for row, chunk in enumerate(tensor.numpy()):
                with open(place / f"{file_name(row, ids[row])}.wav", "wb") as file:
                    soundfile.write(file, chunk, layout.rate, "FLOAT", format="WAV")
        elif name in assembly.origins or name in masks:
            np.save(folder / f"{file_name(number, name)}.npy", tensor.numpy())
        else:
            listing[name] = tensor.tolist()
    (folder / "batch.json").write_text(json.dumps(listing) + "\n")
