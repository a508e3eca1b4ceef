"""Which configurations to consider, compile and measure. Start reading at `loop.py`."""
