"""Operators that move, select or merely relabel data."""
