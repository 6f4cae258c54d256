# The best settings known for FB15k, chosen on its validation split.
name: fb15k-record
steps:
  - triples: {train: train.*, valid: valid.*, test: test.*}
  - train:
      preset: best
      dim: 768
      epochs: 16
      learning_rate: 0.18
      regularization: 0.01
      tasks: {triples/relations: {negatives: 64}}
  - rerank
  - evaluate: {metrics: [hits@1, hits@3, hits@10, mean_rank, mrr], unseen: miss}
