"""Scores the model on held-out kernels and GPUs. Start reading at `cross_validation.py`."""
