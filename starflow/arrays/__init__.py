"""Arrays of numbers, in memory or on disk. It needs only numpy, and knows nothing of models."""
