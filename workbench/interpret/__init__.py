"""One model at a time, through TransformerLens hooks.

Axes: `batch` strings, `layer` and `head` counted from 0, `pos` token positions with BOS at 0,
`query` and `key` the rows and columns of an attention pattern.
"""
