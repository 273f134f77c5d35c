data:
  x:
    path: 00-data/00-x
    type: indexed
chunk_length: 2
batch_size: 1
