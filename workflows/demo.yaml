# `make demo` runs this on the graph that chess.py prints.
name: demo
steps:
  - triples: {path: chess.tsv}
  - split: {valid: 0.05, test: 0.05}
  - train
  - rerank
  - evaluate: {metrics: [hits@1, hits@10, mean_rank, mrr]}
  - refit
  - predict: {head: e4, relation: knight_to, k: 5}  # the graph lacks c3, f6 and g5
