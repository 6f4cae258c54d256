# The best settings known for CoDEx-S, chosen on its validation split.
name: codex-s-record
steps:
  - triples: {train: train.*, valid: valid.*, test: test.*}
  - train:
      preset: best
      dim: 512
      negatives: 2048
      epochs: 24
      regularization: 0.012
  - evaluate: {metrics: [hits@1, hits@3, hits@10, mean_rank, mrr], unseen: miss}
