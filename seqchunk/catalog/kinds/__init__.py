"""The kinds of stream. Each lists its ids, and opens those that are wanted."""
