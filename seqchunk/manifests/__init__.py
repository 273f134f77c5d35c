"""What a path lists: a reader for each kind of table, folder and shard."""
