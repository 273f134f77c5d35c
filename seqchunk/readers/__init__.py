"""Wrappers that change the order in which a sequence or a datadings-style reader is read.

>>> from seqchunk.readers import Range, Repeater
>>> list(Repeater(Range("abcdef", 1, 4), 2))
['b', 'c', 'd', 'b', 'c', 'd']
"""

from seqchunk.readers.wrapper import Cycler, QuasiShuffler, Range, Repeater, Shuffler

__all__ = ["Cycler", "QuasiShuffler", "Range", "Repeater", "Shuffler"]
