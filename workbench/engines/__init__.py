"""Three ways to do the same training: `hooked` (the reference), `kernel` and `stacked`."""
