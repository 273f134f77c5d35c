# A folder of long recordings, and one RTTM file that names each without its extension.
data:
  speech: {path: train/audio, sample_rate: 8000, channel: mean}
  activity: {path: train/rttm, hop: 400}   # 20 frames a second: (batch, frame, speaker)
chunk_length: 4s
batch_size: 16
shuffle: true

splits:
  valid:                 # every frame exactly once
    data:
      speech: {path: valid/audio, sample_rate: 8000, channel: mean}
      activity: {path: valid/rttm, hop: 400}
    chunk_shift_ratio: 1
    shuffle: false
    short: pad
    tail: pad
    drop_last: false
