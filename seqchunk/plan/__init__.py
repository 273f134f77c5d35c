"""Which span goes into which batch: numpy only, no I/O."""
