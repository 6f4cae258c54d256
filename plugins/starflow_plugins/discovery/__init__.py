"""The best new facts of a whole graph, with evidence for each."""
