"""The formats that tables come in. Each is read into a `Sheet`: numbered rows of text cells."""
