"""Moves stored frames into a batch, by a table of extents that C or its numpy twin executes."""
