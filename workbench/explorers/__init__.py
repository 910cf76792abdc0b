"""The two widgets and the exported page. Their drawing code is in `explorers/static`."""
