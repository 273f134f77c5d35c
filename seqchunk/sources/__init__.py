"""One file for each format. A source knows lengths and reads spans; it knows nothing of plans."""
