"""What a trainer asks of a factory."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any


class AbsIterFactory(ABC):
    """Anything that gives an epoch's batches. Subclass it to put your own behind the same call.

    >>> import seqchunk
    >>> class Counting(seqchunk.AbsIterFactory):
    ...     def build_iter(self, epoch, shuffle=None):
    ...         return iter(range(epoch))
    >>> list(Counting().build_iter(3))
    [0, 1, 2]
    """

    @abstractmethod
    def build_iter(self, epoch: int, shuffle: bool | None = None) -> Iterable[Any]:
        """The batches of this epoch. `shuffle` overrides the factory's own setting."""
