from seqchunk.sources.formats.base import Raw  # noqa: F401  # MOVED
