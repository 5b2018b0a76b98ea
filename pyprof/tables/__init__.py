"""The tables that every reader fills and every view reads."""
