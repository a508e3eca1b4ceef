"""Writes tuning results in formats that work without tuner. Start reading at `formats.py`."""
