from seqchunk.espnet.chunks import Share  # noqa: F401  # MOVED
