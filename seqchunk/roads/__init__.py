"""The two ways from a dataset to the engine's jobs."""
