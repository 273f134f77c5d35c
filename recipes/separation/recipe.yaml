# Three folders with the same file names: the mixtures, and the two sources of each.
data:
  mix: {path: train/mix, sample_rate: 8000, channel: mean}
  s1: {path: train/s1, sample_rate: 8000, channel: mean}
  s2: {path: train/s2, sample_rate: 8000, channel: mean}
chunk_length: 1s
batch_size: 16       # on each rank
shuffle: true

splits:
  valid:             # stitch needs chunks that cover every sample
    data:
      mix: {path: valid/mix, sample_rate: 8000, channel: mean}
      s1: {path: valid/s1, sample_rate: 8000, channel: mean}
      s2: {path: valid/s2, sample_rate: 8000, channel: mean}
    shuffle: false
    short: pad
    tail: overlap
    drop_last: false
    emit_starts: true  # train.py matches the voices of neighbouring chunks
