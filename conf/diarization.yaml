# Diarization: long recordings, and who speaks in each frame.
data:
  speech: data/train/wav.scp      # (batch, time); only the chunks are read, not whole recordings
  activity:                       # (batch, frame, speaker), 1 or 0
    path: data/train/rttm         # activity_speakers says how many columns a recording uses
    hop: 160                      # 100 frames a second at 16 kHz; chunks start on a frame
chunk_length: 10s
chunk_shift_ratio: 0.5
batch_size: 8
shuffle: true

splits:
  valid:                          # every frame exactly once
    data:
      speech: data/valid/wav.scp
      activity: {path: data/valid/rttm, hop: 160}
    chunk_shift_ratio: 1
    shuffle: false
    short: pad
    tail: pad                     # activity_lengths says how many frames are real
    drop_last: false
