"""Turns planned batches into tensors: prefetching, buffers, the cache and the workers.

Start with run.py, and with Note [Prefetch windows] in windows.py.
"""
