# The best settings known for WN18RR, chosen on its validation split.
name: wn18rr-record
steps:
  - triples: {train: train.*, valid: valid.*, test: test.*}
  - train:
      preset: best
      epochs: 25
      learning_rate: 0.5
      regularization: 0.1
  - evaluate: {metrics: [hits@1, hits@3, hits@10, mean_rank, mrr], unseen: miss}
