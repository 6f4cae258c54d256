# From a live store to new links, and back. Start a server first: oxigraph serve --location DIR
# For Virtuoso, give http://localhost:8890/sparql as `endpoint`, and leave out `update`.
# In later weeks, add --set train.start_from=LAST_RUN --set triples.decisions=REVIEWED_LIST
name: store
steps:
  - triples:
      endpoint: http://localhost:7878/query
      prefixes: {ex: "https://example.org/"}
      target: ex:treats
  - audit
  - split
  - train
  - rerank
  - evaluate
  - calibrate
  - refit
  - discover: {k: 500}
  - write:
      update: http://localhost:7878/update
      graph: https://example.org/predictions
      replace: true
