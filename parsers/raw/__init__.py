"""The raw tables that every reader fills, whatever the file's format."""
