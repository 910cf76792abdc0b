"""From cues that should not matter to a model that ignores them. `stages.py` runs it."""
