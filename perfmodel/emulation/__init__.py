"""Runs a few programs of a kernel on the CPU, to tell whether two tilings agree. Start at `agreement.py`."""
