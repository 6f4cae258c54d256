# FB15k-237 with the default settings. --data names the folder of its three files.
name: fb15k-237
steps:
  - triples: {train: train.*, valid: valid.*, test: test.*}
  - train
  - rerank
  - evaluate: {metrics: [hits@1, hits@3, hits@10, mean_rank, mrr], unseen: miss}
