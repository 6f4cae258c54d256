# The best settings known for UMLS, chosen on its validation split.
name: umls-record
steps:
  - triples: {train: train.*, valid: valid.*, test: test.*}
  - train:
      preset: best
      dim: 512
      epochs: 40
      regularization: 0.01
  - rerank
  - evaluate: {metrics: [hits@1, hits@3, hits@10, mean_rank, mrr], unseen: miss}
