"""Changing other code safely: undoable patches, call interception and torch's private names."""
