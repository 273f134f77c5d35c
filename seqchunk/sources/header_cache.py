"""Remembers the headers of a manifest's files between runs, in one file of the user's cache."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import astuple, replace
from fractions import Fraction
from typing import Any

import numpy as np

from seqchunk.core.layout import Layout
from seqchunk.storage import cache

CACHE_TOPIC = "headers-5"

RECORD = np.dtype(
    [(name, np.int64) for name in ("key", "identity", "frames", "layout", "offset", "decoder")]
)
"""A header. `key` is the hash of its entry, and it counts while its file has that `identity`."""


class HeaderCache:
    """The headers that were saved under a name, as records in the order of their keys."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._records = np.zeros(0, RECORD)
        self.layouts: list[Layout] = []
        if saved := cache.load(CACHE_TOPIC, name):
            self._records = saved["headers"]
            self.layouts = layouts_from_fields(json.loads(saved["layouts"].item()))

    def __len__(self) -> int:
        return len(self._records)

    def look_up(self, keys: np.ndarray) -> np.ndarray:
        """Returns the record of each key. That of an unknown one has the identity 0."""
        if not len(self):
            return np.zeros(len(keys), RECORD)
        # In rising order, a million searches stay within the processor's cache.
        order = keys.argsort()
        places = np.empty_like(order)
        places[order] = np.ascontiguousarray(self._records["key"]).searchsorted(keys[order])
        records = self._records.take(places, mode="clip")
        records["identity"][records["key"] != keys] = 0
        return records

    def save_with(self, new_records: np.ndarray, new_layouts: Sequence[Layout]) -> None:
        """Saves these records, which number their layouts by `new_layouts`, and the other keys'."""
        if not len(new_records):
            return
        layouts = list(dict.fromkeys([*self.layouts, *new_layouts]))
        number_of = {layout: number for number, layout in enumerate(layouts)}
        numbers = np.array([number_of[layout] for layout in new_layouts])
        records = np.concatenate([new_records, self._records])
        records["layout"][: len(new_records)] = numbers[new_records["layout"]]
        _, first_of_each_key = np.unique(records["key"], return_index=True)
        arrays = {
            "headers": records.take(first_of_each_key),
            "layouts": np.array(json.dumps(layouts_as_fields(layouts))),
        }
        cache.save(CACHE_TOPIC, self._name, arrays)


def layouts_as_fields(layouts: Iterable[Layout]) -> list[tuple[Any, ...]]:
    """Returns the layouts of headers in a form that JSON can hold."""
    fields = []
    for layout in layouts:
        rate: Any = layout.rate
        if isinstance(rate, Fraction):
            rate = rate.as_integer_ratio()
        fields.append(astuple(replace(layout, rate=rate)))
    return fields


def layouts_from_fields(written: list[list[Any]]) -> list[Layout]:
    """Undoes `layouts_as_fields`, after JSON has made a list of each tuple."""
    layouts = []
    for coding, shape, rate, *rest in written:
        exact_rate = Fraction(*rate) if isinstance(rate, list) else rate
        layouts.append(Layout(coding, tuple(shape), exact_rate, *rest))
    return layouts
