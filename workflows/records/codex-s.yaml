# The best settings known for CoDEx-S, chosen on its validation split.
name: codex-s-record
steps:
  - triples: {train: train.*, valid: valid.*, test: test.*}
  - train:
      preset: best
      negatives: 2048
      epochs: 30
      batch: 512
      init_scale: 0.001
      learning_rate: 0.12
      regularization: 0.012
  - rerank
  - evaluate: {metrics: [hits@1, hits@3, hits@10, mean_rank, mrr], unseen: miss}
