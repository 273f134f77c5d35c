# LibriSpeech as it unpacks: each chapter's folder has FLAC files, and one table of their text.
data:
  speech: "train-clean-100/**/{id}.flac"
  text: {path: "train-clean-100/**/*.trans.txt", type: text}
chunk_length: whole     # a row is an utterance
batch_frames: 40s       # the most in a batch, padding included
shuffle: true

splits:
  valid:                # other speakers, and each utterance once
    data:
      speech: "dev-clean/**/{id}.flac"
      text: {path: "dev-clean/**/*.trans.txt", type: text}
    shuffle: false
    drop_last: false
