"""Steps for link prediction: discovery and probabilities."""
