"""The trained model of a kernel's time and power. Start reading at `kernel_model.py`."""
