"""Pure functions from a trace's tables to the answers to an engineer's questions."""
