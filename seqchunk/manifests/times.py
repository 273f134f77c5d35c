from seqchunk.manifests.intervals import nearest_frame, seconds  # noqa: F401  # MOVED
