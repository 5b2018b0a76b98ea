"""Tying each piece of GPU work to its operator, partner, layer, line and cost."""
