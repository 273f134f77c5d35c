data:
  x:
    path: 00-data/00-x
    type: packed
    normalize: sequence
regions:
  path: 00-data/regions
chunk_length: 3
batch_size: 1
emit_starts: true
