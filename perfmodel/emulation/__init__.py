"""Runs programs of a Triton kernel on the CPU, on real tensors or on made-up data. Start at `emulator.py`."""
