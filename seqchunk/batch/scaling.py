"""The step for `normalize`. The core has read the frames as they are stored, at its full speed."""

import numpy as np

from seqchunk.batch.assembly import Assembler, Draft, EndToEnd, Step
from seqchunk.catalog.statistics import scaled
from seqchunk.catalog.streams import Stream


class Normalize(Step):
    """Scales the streams that have statistics, and then gives them their padding."""

    is_slow = True

    def is_needed(self, assembler: Assembler) -> bool:
        return bool(assembler.normalized)

    def apply(self, draft: Draft) -> None:
        assembler = draft.assembler
        for name, stream in assembler.normalized.items():
            sequences = assembler.sequences_in(name, draft.rows)
            frames = draft.values[name]
            if isinstance(frames, EndToEnd):
                draft.values[name] = _end_to_end(stream, sequences, frames)
                continue
            unpadded = draft.unpadded(name)
            pad_value = assembler.pad_value(name)
            if isinstance(frames, list):  # ESPnet's rows may differ in their type and shape
                for row, array in enumerate(frames):
                    alone = stream.scaled(array[None], sequences[row : row + 1])
                    unpadded[row : row + 1].fill_padding(alone, pad_value)
                    frames[row] = alone[0]
                continue
            draft.values[name] = stream.scaled(frames, sequences)
            unpadded.fill_padding(draft.values[name], pad_value)


def _end_to_end(stream: Stream, sequences: np.ndarray, rows: EndToEnd) -> EndToEnd:
    assert stream.statistics is not None
    frames = rows.frames
    mean, deviation = stream.statistics.at(sequences, frames.shape[1:])
    repeats = rows.lengths
    if stream.statistics.scope == "corpus":
        repeats = np.arange(len(rows)) == 0
    mean = np.repeat(mean[:, 0], repeats, axis=0)
    deviation = np.repeat(deviation[:, 0], repeats, axis=0)
    return EndToEnd(scaled(frames, mean, deviation, stream.batch_dtype(frames.dtype)), rows.edges)
