"""ESPnet's iterator factories: the same arguments give the same batches. See docs/espnet.md."""

from seqchunk.espnet.chunks import CategoryChunkIterFactory, ChunkIterFactory
from seqchunk.espnet.collate import CommonCollateFn
from seqchunk.espnet.config import from_config
from seqchunk.espnet.multiple import MultipleIterFactory
from seqchunk.espnet.sequences import SequenceIterFactory

__all__ = [
    "CategoryChunkIterFactory",
    "ChunkIterFactory",
    "CommonCollateFn",
    "MultipleIterFactory",
    "SequenceIterFactory",
    "from_config",
]
