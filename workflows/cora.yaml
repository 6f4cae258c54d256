# Missing edges of a citation network.
name: cora
steps:
  - graph: {train: train.edgelist, test: test.edgelist}
  - split: {valid: 0.05}
  - train
  - rerank
  - evaluate
