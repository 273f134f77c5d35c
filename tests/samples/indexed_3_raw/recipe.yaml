data:
  x:
    path: 00-data/00-x
    type: indexed
chunk_length: 10
batch_size: 1
