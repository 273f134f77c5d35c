data:
  x:
    path: 00-data/00-x
    type: packed
    sample_rate: 10
  text:
    path: 00-data/01-text
    type: packed
  lines:
    path: 00-data/02-lines
    type: packed
chunk_length: whole
batch_size: 3
