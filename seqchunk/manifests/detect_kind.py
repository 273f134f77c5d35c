"""Step 4 of detect.py: the kind that most of the first entries tell, or a folder's suffixes."""

import os
import re
from collections import Counter
from dataclasses import replace
from itertools import islice

from seqchunk.errors import ConfigError, show
from seqchunk.manifests import rows
from seqchunk.manifests.detect_globs import is_binary
from seqchunk.manifests.detect_keys import with_keys
from seqchunk.manifests.detect_text import TEXT_SUFFIXES
from seqchunk.manifests.manifest import Manifest
from seqchunk.manifests.paths import FOLDER, is_listing, list_paths, suffix_of
from seqchunk.manifests.reader import (
    Detection,
)
from seqchunk.manifests.tables import (
    ROWS_FOR_EXAMPLES,
)

_KALDI_TABLES_OF_NUMBERS = ("utt2dur", "utt2num_frames", "utt2num_samples")


def with_kind_of_entries(detection: Detection) -> Detection:
    """Returns the detection with its kind, and with the manifest if that had to be read."""
    if detection.reader is FOLDER:
        files, is_mixed = detection.shared.once(list_paths, detection.spec.paths)
        if is_mixed:
            return replace(detection, kind=_kind_of_folder(detection, files))
    manifest = detection.read()
    return replace(detection, kind=_kind_of_manifest(detection, manifest), manifest=manifest)


def _kind_of_manifest(detection: Detection, manifest: Manifest) -> str:
    spec = detection.spec
    if manifest.cell_column:
        return "raw" if spec.dtype else "sound"
    no_file = rows.entry_for_no_file(detection)
    files = (entry for entry in manifest.entries if entry != no_file)
    entries = list(islice(files, ROWS_FOR_EXAMPLES))
    votes = Counter(_kind_of_entry(detection, manifest, entry) for entry in entries)
    del votes[None]
    if votes:
        return str(votes.most_common(1)[0][0])
    fault = (
        f"cannot tell the type of data.{spec.name} from {show(manifest.entries[0])} in "
        f"{spec.path}: write an id and then a path on each line, or set its type to one of "
        f"{', '.join(detection.kinds)}. For transcripts, set type: text."
    )
    if detection.tables or manifest.ids_are_paths:
        raise ConfigError(fault)
    raise ConfigError(with_keys(fault, spec.path, None))


def _kind_of_entry(detection: Detection, manifest: Manifest, entry: str) -> str | None:
    spec = detection.spec
    suffix = suffix_of(entry)
    is_in_archive = re.search(r":\d+(\[.*\])?$", entry)
    # Files whose names tell no format of arrays are bare numbers of the `dtype`.
    has_header = is_in_archive or suffix in (".npy", *detection.kinds["edf"].suffixes)
    if spec.dtype and not has_header:
        return "raw"
    for kind in detection.kinds.values():
        if suffix in kind.suffixes:
            return kind.name
    if manifest.ids_are_paths and suffix in TEXT_SUFFIXES and not is_binary(entry):
        return None
    if manifest.ids_are_paths and detection.shared.once(is_listing, spec.path):
        return "sound"  # a pattern's extension need not be one that we know
    if entry.endswith("|"):
        return "sound"
    if is_in_archive:
        return "kaldi_ark"
    table_name = os.path.basename(spec.path).lower()
    if table_name.startswith("utt2") and table_name not in _KALDI_TABLES_OF_NUMBERS:
        return "label"
    for kind in detection.kinds.values():
        if suffix in kind.fallback_suffixes:
            return kind.name
    return None


def _kind_of_folder(detection: Detection, files: Manifest) -> str:
    spec = detection.spec
    suffixes = set(map(suffix_of, files.entries))
    if spec.dtype:
        has_raw_files = suffixes.intersection(detection.kinds["raw"].all_suffixes)
        for name in ("npy", "edf"):
            if suffixes.intersection(detection.kinds[name].suffixes) and not has_raw_files:
                return name
        return "raw"
    kinds = detection.kinds.values()
    held = [kind.name for kind in kinds if suffixes.intersection(kind.first_suffixes)]
    if len(held) > 1:
        raise ConfigError(
            f"{spec.path} holds {' and '.join(held)} files: set data.{spec.name}.type"
        )
    if held:
        return held[0]
    if ".rttm" in suffixes:  # turns often lie beside the videos that they describe
        return "rttm"
    for kind in detection.kinds.values():
        if suffixes.intersection(kind.fallback_suffixes):
            return kind.name
    if suffixes.intersection((".csv", ".tsv", ".parquet")):
        raise ConfigError(
            f"{spec.path} holds tables, and no audio or arrays: set data.{spec.name}.field to the "
            "columns to read, as in field: audio or field: [ax, ay, az]"
        )
    return "sound"  # whose reader says what it misses
