"""Nsight Systems: its SQLite export, of any schema from 2020 on, and the program itself."""
