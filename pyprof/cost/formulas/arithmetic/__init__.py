"""Operators that do a few FLOPs for each element that they read."""
