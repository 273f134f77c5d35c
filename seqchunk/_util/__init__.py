"""Plumbing that knows nothing of corpora, plans or batches."""
