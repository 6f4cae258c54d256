"""Steps that work on any model or data."""
