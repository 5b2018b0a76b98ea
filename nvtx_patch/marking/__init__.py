"""Turning calls into markers: their names, arguments and stacks."""
