"""What is pinned of a case, how two pins are compared, and the file that holds them.

The pin of an epoch has its `len`, and for the ids and each key of the batches one word for each
batch. A word is a digest of the dtype, the shape and the values. Where float arithmetic may differ
between machines, the digest leaves the values out, and a sketch follows it: `digest:rms,one,two`.
"""

import dataclasses
import hashlib
import json
from itertools import zip_longest
from pathlib import Path

import numpy as np
import torch

RECORDED = Path(__file__).with_name("recorded.json")
VERSION = 1
# As a part of the batch's RMS. A change of 0.01 dB is 1.2e-3.
TOLERANCE = 2e-4
# Two fixed directions. Their length is prime, so that no two rows of a batch meet the same weights.
DIRECTIONS = np.random.RandomState(0).uniform(-1, 1, (2, 100_003))

# tests/plan/test_whole.py holds these to a plain loop.
UNPINNED_IN_REPORTS = [
    "long_sequences",
    "long_frames",
    "whole",
    "cropped_frames",
    "padding",
    "rows_in_batch",
    "fullness",
]


def digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:5]


def exact(value):
    """Gives the word for a tensor, or for a list of ids or other text."""
    if not isinstance(value, torch.Tensor):
        return digest(value)
    values = hashlib.sha256(value.numpy().tobytes()).hexdigest()
    return digest(form_of(value), values)


def form_of(tensor):
    return digest(str(tensor.dtype), tuple(tensor.shape))


def sketched(tensor):
    """Gives the word for a tensor whose last bits may differ between machines."""
    values = tensor.numpy().astype(np.float64).ravel()
    rms = np.sqrt(np.mean(np.square(values)))
    sums = [np.sum(values * np.resize(direction, len(values))) for direction in DIRECTIONS]
    sketch = [rms, *(each / np.sqrt(len(values)) for each in sums)]
    return f"{form_of(tensor)}:" + ",".join(f"{number:.6g}" for number in sketch)


def pin_batches(batches, word_for):
    """Gives the pin of an epoch. `word_for(key, ids, batch)` describes one key of one batch."""
    try:
        length = len(batches)
    except TypeError:
        length = None
    words = {"ids": []}
    for ids, batch in batches:
        words["ids"].append(exact(ids))
        for key in batch:
            words.setdefault(key, []).append(word_for(key, ids, batch))
    assert words["ids"], "an epoch without batches pins nothing"
    pin = {"len": length} | {key: " ".join(each) for key, each in words.items()}
    if replaced := getattr(batches, "replaced", None):
        pin["replaced"] = dict(sorted(replaced.items()))
    return pin


def pin_facts(factory, labels):
    """Gives a saved state in full, the classes of these label streams, and the report."""
    with factory.build_iter(1) as batches:
        next(batches)
        facts = {"state": batches.state_dict()}
    if labels is not None:
        facts["classes"] = {name: factory.dataset.classes(name) for name in labels}
        facts["report"] = dataclasses.asdict(factory.report(1))
        for name in UNPINNED_IN_REPORTS:
            del facts["report"][name]
    return json.loads(json.dumps(facts))


def differences(recorded, found):
    """Gives a sentence for each part and key in which the two pins of a case differ."""
    sentences = []
    for part in recorded | found:
        then, now = recorded.get(part, {}), found.get(part, {})
        holds_batches = "ids" in then
        if holds_batches and list(then) != list(now):
            sentences.append(f"{part}: the keys were {list(then)}, and are {list(now)}")
            continue
        for key in then | now:
            old, new = then.get(key, "missing"), now.get(key, "missing")
            if holds_batches and isinstance(old, str):
                sentences += _first_differing_batch(part, key, old.split(), new.split())
            elif old != new:
                sentences.append(f"{part}: {key!r} was {old}, and is {new}")
    return sentences


def _first_differing_batch(part, key, old_words, new_words):
    pairs = list(zip_longest(old_words, new_words, fillvalue="missing"))
    numbers = [number for number, pair in enumerate(pairs) if not _agree(*pair)]
    if not numbers:
        return []
    old, new = pairs[numbers[0]]
    count = f"{len(numbers)} of {len(pairs)} batches differ"
    return [f"{part}, batch {numbers[0]}: {key!r} was {old}, and is {new} ({count})"]


def _agree(old_word, new_word):
    old_digest, _, old_sketch = old_word.partition(":")
    new_digest, _, new_sketch = new_word.partition(":")
    if old_digest != new_digest or not (old_sketch and new_sketch):
        return old_word == new_word
    old, new = (np.array(sketch.split(","), float) for sketch in (old_sketch, new_sketch))
    rms = old[0]
    return bool(np.all(np.abs(old - new) <= TOLERANCE * rms))


def load():
    """Gives the recorded pin of each case."""
    content = json.loads(RECORDED.read_text())
    assert content["version"] == VERSION, "the pins have another version: record them all anew"
    return content["cases"]


def save(pins):
    """Writes one line for each case, so that a diff shows which cases changed."""
    lines = [
        f"{json.dumps(name)}: {json.dumps(pins[name], separators=(',', ':'))}"
        for name in sorted(pins)
    ]
    cases = ",\n".join(lines)
    RECORDED.write_text(f'{{"version": {VERSION}, "cases": {{\n{cases}\n}}}}\n')
