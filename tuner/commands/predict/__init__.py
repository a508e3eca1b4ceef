"""`tuner predict`, `explain`, `rank` and `check`, for the kernels of one script."""
