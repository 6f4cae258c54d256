# Ten films for each user, with genres and titles as features, measured on the latest ratings.
name: movielens
steps:
  - ratings: {path: ratings.csv*}
  - features: {path: movies.csv*}
  - split: {by: latest, valid: 0, test: 0.1}
  - train
  - evaluate: {metrics: [hits@10, recall@10, ndcg@10]}
  - refit
  - predict: {k: 10, path: recommendations.csv}
