"""Wrappers that change the order in which a sequence or a datadings-style reader is read.

>>> from seqchunk.readers import Range, Repeater
>>> list(Repeater(Range("abcdef", 1, 4), 2))
['b', 'c', 'd', 'b', 'c', 'd']
"""

from seqchunk.readers.ordered import Cycler, Range, Repeater
from seqchunk.readers.shuffling import QuasiShuffler, Shuffler

__all__ = ["Cycler", "QuasiShuffler", "Range", "Repeater", "Shuffler"]
