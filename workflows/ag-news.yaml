# One label a text: AG News, in fastText format.
name: ag-news
steps:
  - text: {train: train.*, test: test.txt*}
  - train
  - evaluate: {metrics: [hits@1, mrr]}
