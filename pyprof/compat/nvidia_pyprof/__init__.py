"""NVIDIA's PyProf: its dict for each kernel, and its table."""
