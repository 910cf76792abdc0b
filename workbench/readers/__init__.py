"""Users' files to strings, data sets and tables, through one table reader."""
