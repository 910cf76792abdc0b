"""Many models as one value: tables, queries, and one way to map over models."""
