# Word vectors from AG News, against people's similarity scores. --data holds both folders.
name: words
steps:
  - text: {path: ag-news/train.*, pairing: window}
  - train
  - correlate: {path: wordsim/wordsim353.tsv}
  - export
