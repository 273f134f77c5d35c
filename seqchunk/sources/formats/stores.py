from seqchunk.sources.arrays import ArrayPath as Member  # noqa: F401  # MOVED
from seqchunk.sources.arrays import Store, list_arrays, split_store_path, store_type  # noqa: F401  # MOVED
