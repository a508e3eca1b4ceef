"""Fits the model to a dataset. Start reading at `train.py`."""
