"""Fits the model of kernels' times and power to a dataset of measurements. Start reading at `train.py`."""
