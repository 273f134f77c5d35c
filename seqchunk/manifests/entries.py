from seqchunk.manifests.paths import below_shared_folder, match_names  # noqa: F401  # MOVED
