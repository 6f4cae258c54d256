"""What adapters return, by name: triples, records and features; and how they are split."""
