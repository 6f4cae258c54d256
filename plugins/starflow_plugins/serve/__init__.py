"""`starflow serve`: a JSON API for a model, and a page on which to review its links."""
