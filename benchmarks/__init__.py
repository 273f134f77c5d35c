"""Benchmarks of seqchunk beside its peers. See README.md in this folder."""
