"""A trained model: its names, vectors and known facts, what it predicts, and its file."""
