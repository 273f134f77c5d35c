"""The orders in which the chunks of a pass fill its batches."""
