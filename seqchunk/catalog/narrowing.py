from seqchunk.catalog.regions import Narrowing as Narrowing  # noqa: F401  # MOVED
from seqchunk.catalog.regions import read_span_table as read_table  # noqa: F401  # MOVED
