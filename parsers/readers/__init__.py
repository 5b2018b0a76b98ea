"""One reader for each format. All fill the same raw tables."""
