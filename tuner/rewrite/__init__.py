"""Searches over rewrites of a kernel's source. Start at `funnel.py`."""
