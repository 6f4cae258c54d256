# A sentence finds its fellow sentence, and the rest of its article: WikiText in labelDoc format.
name: sentences
steps:
  - text: {id: sentences, train: train.*, test: test.*, pairing: one-one}
  - text: {id: articles, train: train.*, test: test.*, pairing: one-rest}
  - train
  - evaluate
