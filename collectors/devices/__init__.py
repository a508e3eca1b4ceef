"""Where times come from: a GPU, a recorded table, or several of either. Start reading at `device.py`."""
