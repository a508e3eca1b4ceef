"""Checks and times configurations, in the process that holds the GPU. Start reading at `runner.py`."""
