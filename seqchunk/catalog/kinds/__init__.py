"""The kinds of stream. A kind lists a stream's ids, and opens the sequences that are wanted."""
