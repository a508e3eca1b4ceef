"""`tuner predict`, `explain`, `rank` and `check`, for the kernels of one script. Start at `api.py`."""
