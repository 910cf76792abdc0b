"""Cues: things about a text that go with its label, found in a table and tested on a model."""
