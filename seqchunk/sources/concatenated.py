from seqchunk.sources.source import Concatenated  # noqa: F401  # MOVED
