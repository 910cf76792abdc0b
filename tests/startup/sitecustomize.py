"""`make test` has every Python process run this first.

The tests start dozens that import TransformerLens, and a fifth of that is garbage collection.
"""

import atexit
import gc

gc.set_threshold(50_000)
atexit.register(gc.freeze)
