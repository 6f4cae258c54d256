# Chinese reviews, from a CSV file as it is.
name: waimai
steps:
  - text: {path: waimai_10k.csv*}
  - split: {valid: 0, test: 0.1}
  - train
  - evaluate: {metrics: [hits@1]}
