"""The built-in adapters, one for each kind of data."""
