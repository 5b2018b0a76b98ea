"""Operators whose time is matrix multiplication."""
