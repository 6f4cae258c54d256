"""The `starflow` program."""
