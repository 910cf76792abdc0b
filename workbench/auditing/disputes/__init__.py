"""Where classifiers part ways: the rules that the data leaves open, and where they show."""
