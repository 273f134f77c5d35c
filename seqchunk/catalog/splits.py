"""A class has the same number in every split of a recipe."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from seqchunk.catalog.kinds.base import Follower, Listing
from seqchunk.catalog.kinds.labels import class_order
from seqchunk.catalog.opening import list_stream
from seqchunk.catalog.variables import check_variables
from seqchunk.manifests.spec import parse_spec


def numbered_alike(stream: Listing | Follower, earlier: Sequence[object]) -> Listing | Follower:
    """`earlier` is the `data` of the sections above this one, whose classes come first."""
    if stream.spec.classes or not stream.classes:
        return stream
    classes = class_order(stream.classes, classes_above(stream.spec.name, earlier))
    if classes == list(stream.classes):
        return stream
    return list_stream(replace(stream.spec, classes=tuple(classes)))


def classes_above(name: str, earlier: Sequence[object]) -> list[str]:
    known: list[str] = []
    for data in earlier:
        if isinstance(data, Mapping) and name in data:
            check_variables(f"an earlier section's data.{name}", data[name])
            other = list_stream(parse_spec(name, data[name]))
            theirs = list(other.classes)
            known = theirs if other.spec.classes else class_order(theirs, known)
    return known
