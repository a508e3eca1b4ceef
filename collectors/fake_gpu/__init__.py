"""Lets a script run as far as its launches on a machine with no GPU."""
