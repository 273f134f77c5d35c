"""Turns an epoch of a corpus or a plain dataset into the engine's work. Start with base.py."""
