"""Figures with what a reader needs beside them: what to see, and the numbers."""
