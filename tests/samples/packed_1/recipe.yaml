data:
  speech:
    path: 00-data/00-speech
    type: packed
  frames:
    path: 00-data/01-frames
    type: packed
    hop: 10
  turns:
    path: 00-data/02-turns
    type: packed
    hop: 10
  speaker:
    path: 00-data/03-speaker
    type: packed
chunk_length: 20
batch_size: 2
