# Speaker embedding: random crops, in batches of 8 speakers with 4 crops each.
# For augmentation, pass transform=... to from_recipe.
data:
  speech: data/train/wav.scp      # (batch, time)
  speaker: data/train/utt2spk     # (batch,); factory.dataset.classes("speaker") has the names
chunk_length: 2s-4s               # the length differs from batch to batch
crops: 2                          # of each utterance, new in every epoch; only the crop is read
short: repeat                     # an utterance under 2 s is looped
balance_by: speaker               # all speakers come equally often, however much they said
chunks_per_class: 4
batch_size: 32
shuffle: true

splits:
  valid:                          # the same evenly spaced crops every time
    data:
      speech: data/valid/wav.scp
      speaker: data/valid/utt2spk # a speaker keeps the number it has in training
    chunk_length: 3s
    balance_by: null
    chunks_per_class: null
    shuffle: false
    drop_last: false
