# WN18RR, with each entity's gloss in its bag.
name: glosses
steps:
  - triples: {train: train.*, valid: valid.*, test: test.*}
  - features: {path: entity2text.*, add_names: false}
  - train
  - rerank
  - evaluate: {metrics: [hits@1, hits@3, hits@10, mean_rank, mrr], unseen: miss}
