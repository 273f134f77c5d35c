# A neural codec: one-second crops from a folder of audio in any mix of formats and rates.
data:
  audio:                          # (batch, 24000)
    path: data/audio              # with all its subfolders; no table is needed
    sample_rate: 24000            # other rates are resampled, which needs seqchunk[resample]
    channel: mean                 # stereo becomes mono
chunk_length: 1s
crops: 4                          # of each file, so long files do not crowd out short ones
short: pad                        # with zeros; audio_lengths gives the true length
steps_per_epoch: 1000             # however large the folder; the next epoch goes on from there
batch_size: 16
shuffle: true
