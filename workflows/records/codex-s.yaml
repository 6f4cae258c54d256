# The best settings known for CoDEx-S, chosen on its validation split.
name: codex-s-record
steps:
  - triples: {train: train.*, valid: valid.*, test: test.*}
  - train:
      preset: best
      epochs: 20
      batch: 4096
      regularization: 0.016
  - evaluate: {metrics: [hits@1, hits@3, hits@10, mean_rank, mrr], unseen: miss}
