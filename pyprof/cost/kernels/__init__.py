"""What the name of a GPU kernel says about it."""
