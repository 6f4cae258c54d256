# Probabilities for links, fitted to CoDEx-S's own false triples.
name: calibrate
steps:
  - triples: {train: train.*, valid: valid.*, test: test.*}
  - train
  - rerank
  - calibrate: {false_valid: valid_negatives.tsv, false_test: test_negatives.tsv}
