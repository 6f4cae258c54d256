"""`starflow compare`: runs side by side."""
