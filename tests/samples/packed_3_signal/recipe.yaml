data:
  x:
    path: 00-data/00-x
    type: packed
chunk_length: 2s
batch_size: 1
