"""The only place that builds a model: the transformer, its init, the LSTM, foreign checkpoints."""
