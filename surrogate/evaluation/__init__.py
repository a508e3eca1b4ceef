"""Scores the learned model on kernels and GPUs that it never saw. Start reading at `cross_validation.py`."""
