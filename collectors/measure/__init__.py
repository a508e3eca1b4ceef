"""Checks and times configurations on a GPU, in a worker process. Start reading at `runner.py`."""
