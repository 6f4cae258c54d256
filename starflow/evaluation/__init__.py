"""Ranking held-out answers, for a model and for the baselines."""
