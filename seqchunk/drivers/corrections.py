"""Which facts and settings may have been corrected since a state of version 1 or 2 was saved.

Such a state holds digests of the wrong result, which cannot be made again. So a fact may differ
from the state's if the corpus is of a kind that a correction concerns. All others must be equal.
"""

from collections.abc import Collection

import numpy as np

from seqchunk.batch.roles import CorpusAssembler
from seqchunk.catalog.classes import class_order
from seqchunk.catalog.streams import Column, Stream
from seqchunk.catalog.tags import Tags
from seqchunk.plan.settings import OrderSettings
from seqchunk.storage.mapped import loaded

_CLASSES = "a class had other numbers in other splits"
_HELD_OUT = "random and crop streams drew from data that is held out"
_CONTEXT = "margins were padded at the edges of regions"
_REGIONS = "close or instant regions were merged or lost"
_MANIFESTS = "the rates, channels, folders or marks of some manifests were misread"
_INHERITED = "an unshuffled split inherited the length of an epoch"


def corrected_settings(settings: OrderSettings, names: Collection[str]) -> dict[str, str]:
    """Returns those of these settings that a correction can explain, each with what was wrong."""
    if settings.shuffle:
        return {}
    inherited = {"steps_per_epoch", "num_samples_per_epoch"}.intersection(names)
    return {name: _INHERITED for name in inherited if getattr(settings, name) is None}


def corrected_facts(assembler: CorpusAssembler, facts: Collection[str]) -> dict[str, str]:
    """Returns those of these facts that a correction can explain, each with what was wrong."""
    if not facts:
        return {}
    reasons = {"context of regions": _CONTEXT}
    for name, column in assembler.sequences.columns.items():
        if _may_be_renumbered(column):
            reasons[f"stream {name}"] = _CLASSES
    for name, stream in assembler.streams.items():
        if stream.classes is not None:
            reasons[f"stream {name}"] = _CLASSES
        reasons[f"parts of {name}"] = _HELD_OUT
        if stream.role == "random":
            reasons[f"stream {name}"] = _HELD_OUT
        elif stream.parts:  # a sequence without any part to crop is short
            reasons["lengths"] = _HELD_OUT

    # These two change the sequences themselves, and so every fact.
    if _has_regions_of_events(assembler):
        reasons = dict.fromkeys(facts, _REGIONS) | reasons
    if any(map(_may_be_of_lhotse_or_nemo, assembler.sequences.streams.values())):
        reasons = dict.fromkeys(facts, _MANIFESTS) | reasons
    return {fact: reasons[fact] for fact in facts if fact in reasons}


def _may_be_renumbered(column: Column) -> bool:
    """Returns whether a label has other numbers than its own classes would get by themselves."""
    if column.classes is None or isinstance(column, Tags):
        return False
    has_all_classes = len(np.unique(loaded(column.values))) == len(column.classes)
    return not has_all_classes or column.classes != class_order(column.classes)


def _may_be_of_lhotse_or_nemo(stream: Stream) -> bool:
    manifests = [stream.spec.path]
    if stream.spec.segments:
        manifests.append(stream.spec.segments.path)
    return any(path.removesuffix(".gz").endswith((".json", ".jsonl")) for path in manifests)


def _has_regions_of_events(assembler: CorpusAssembler) -> bool:
    """Returns whether there are regions that have labels, overlap, or are one frame long."""
    regions = assembler.sequences.cut_from
    if regions is None:
        return False
    has_instants = (regions.stop - regions.start <= max(assembler.alignment.multiples)).any()
    return bool(regions.labels) or has_instants or len(regions.merged()) < len(regions)
