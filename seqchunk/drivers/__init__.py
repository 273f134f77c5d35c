"""A driver turns a corpus or a plain dataset, and an order, into the engine's work."""
