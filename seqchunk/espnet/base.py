"""The base class of the factories that follow ESPnet."""

import sys

from seqchunk._util import values
from seqchunk.espnet.order import MAX_SEED
from seqchunk.factory import AbsIterFactory

NO_RESUME = "an epoch can be saved and resumed only over a Corpus: pass one as the dataset"


class Factory(AbsIterFactory):
    """A factory with a seed and `shuffle`, which ESPnet accepts as one of its own."""

    def __init__(self, seed: int, shuffle: bool) -> None:
        self.seed = values.whole("seed", seed, 0, MAX_SEED)
        self.shuffle = values.flag("shuffle", shuffle)
        # ESPnet's tasks and trainer check for its own base class, which they have loaded by now.
        if module := sys.modules.get("espnet2.iterators.abs_iter_factory"):
            module.AbsIterFactory.register(type(self))

    def _checked(self, epoch: int, shuffle: bool | None) -> tuple[int, bool]:
        """Returns the arguments of `build_iter`, checked and with the default filled in."""
        shuffle = self.shuffle if shuffle is None else values.flag("shuffle", shuffle)
        return values.whole("epoch", epoch, 0, MAX_SEED - self.seed), shuffle
