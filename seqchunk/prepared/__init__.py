"""Packs and indexes: their format, and how they are written and read."""
