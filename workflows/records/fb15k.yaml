# The best settings known for FB15k, chosen on its validation split.
name: fb15k-record
steps:
  - triples: {train: train.*, valid: valid.*, test: test.*}
  - train:
      preset: best
      dim: 768
      negatives: 2048
      chunk: 1024
      epochs: 11
      learning_rate: 0.45
      regularization: 0.005
      tasks: {triples/relations: {negatives: 128}}
  - evaluate: {metrics: [hits@1, hits@3, hits@10, mean_rank, mrr], unseen: miss}
