"""Decides which span goes into which batch. It uses numpy only, and does no I/O.

A `Schedule` turns epochs into passes. A pass chooses its visits to the sequences (`visits`), and
its order (`orders`) cuts them into a `Grid` of chunks and fills global batches with those. Each
rank then takes its share (`rows`).
"""
