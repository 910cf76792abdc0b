"""Many models as one value: their tables, queries on them, and one way to map over them.

A `Population` holds a `Member` for each run. A member reads its files through the `Source` of its
folder, and is measured by that folder's `Measurer`.
"""
