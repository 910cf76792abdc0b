"""The folder on disk: its format, its lock, checksums and one cache. It knows no statistics."""
