# Three folders with the same file names: the mixtures, and the two sources of each.
data:
  mix: {path: data/train/mix, sample_rate: 8000, channel: mean}
  s1: {path: data/train/s1, sample_rate: 8000, channel: mean}
  s2: {path: data/train/s2, sample_rate: 8000, channel: mean}
chunk_length: 1s
batch_size: 16       # on each rank
shuffle: true

splits:
  valid:             # stitch needs chunks that cover every sample
    data:
      mix: {path: data/valid/mix, sample_rate: 8000, channel: mean}
      s1: {path: data/valid/s1, sample_rate: 8000, channel: mean}
      s2: {path: data/valid/s2, sample_rate: 8000, channel: mean}
    shuffle: false
    short: pad
    tail: overlap
    drop_last: false
    emit_starts: true  # train.py matches the voices of neighbouring chunks
