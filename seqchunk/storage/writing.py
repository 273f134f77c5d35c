from seqchunk.storage.mapped import ColumnWriter as ColumnWriter  # MOVED
from seqchunk.storage.strings import TextWriter as TextWriter  # MOVED
