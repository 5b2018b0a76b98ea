"""Rendering tables for people. Nothing here computes a result, and only here are numbers rounded."""
