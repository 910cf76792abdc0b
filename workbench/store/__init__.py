"""A population's folder on disk: its format, its lock, its checksums and its cache.

docs/format.md describes the files. `folder` reads them, and `writer` changes them.
"""
