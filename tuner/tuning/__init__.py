"""`tuner run`. Start reading at `run.py`."""
