from seqchunk.engine.cache import WINDOWS_HELD as WINDOWS_HELD  # MOVED
from seqchunk.engine.cache import Demand as Demand  # MOVED
from seqchunk.engine.cache import what_to_keep as what_to_keep  # MOVED
