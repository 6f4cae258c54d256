# The best settings known for FB15k-237, chosen on its validation split.
name: fb15k-237-record
steps:
  - triples: {train: train.*, valid: valid.*, test: test.*}
  - train:
      preset: best
      epochs: 28
      batch: 1024
      chunk: 512
      init_scale: 0.001
      regularization: 0.05
      tasks: {triples/relations: {weight: 2}}
  - rerank
  - evaluate: {metrics: [hits@1, hits@3, hits@10, mean_rank, mrr], unseen: miss}
