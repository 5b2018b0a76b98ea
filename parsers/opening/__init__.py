"""From what the user named to tables: paths, formats, compression and many files at once."""
