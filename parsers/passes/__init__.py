"""Passes over the whole trace, for what no single piece of it can tell."""
