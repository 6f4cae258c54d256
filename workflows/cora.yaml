# Missing edges of a citation network.
name: cora
steps:
  - graph: {train: train.edgelist, test: test.edgelist}
  - train
  - rerank
  - evaluate
