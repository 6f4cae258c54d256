# Several labels a text: the tags of cooking questions.
name: cooking
steps:
  - text: {train: train.*, test: test.*}
  - train
  - evaluate: {metrics: [precision@1, recall@5, ndcg@5]}
