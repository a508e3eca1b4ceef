"""Turns a configuration into IR for analysis, and into a binary. Start reading at `compiler.py`."""
