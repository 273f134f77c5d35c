data:
  x:
    path: 00-data/00-x
    type: packed
  y:
    path: 00-data/01-y
    type: packed
chunk_length: 4
batch_size: 3
