"""Where bytes lie: files, tars, servers, the cache folder, and the columns of an index."""
