"""Which sequences there are: their ids, lengths and labels, and where each one lies."""
