"""Many models on disk: what a run is, the format, measuring, loading, tidy tables."""
