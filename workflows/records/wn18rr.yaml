# The best settings known for WN18RR, chosen on its validation split.
name: wn18rr-record
steps:
  - triples: {train: train.*, valid: valid.*, test: test.*}
  - train:
      preset: best
      dim: 768
      negatives: 4096
      chunk: 1024
      frequency_power: 0
      epochs: 18
      learning_rate: 0.5
      regularization: 0.1
      tasks: {triples/relations: {weight: 0}}
  - evaluate: {metrics: [hits@1, hits@3, hits@10, mean_rank, mrr], unseen: miss}
