# The best settings known for WN18RR, chosen on its validation split.
name: wn18rr-record
steps:
  - triples: {train: train.*, valid: valid.*, test: test.*}
  - train:
      preset: best
      dim: 1536
      negatives: 4096
      batch: 2048
      chunk: 1024
      frequency_power: 0
      epochs: 24
      learning_rate: 0.4
      regularization: 0.105
  - rerank
  - evaluate: {metrics: [hits@1, hits@3, hits@10, mean_rank, mrr], unseen: miss}
