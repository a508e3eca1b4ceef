"""Runs a script and records its launches. Start reading at `recorder.py`."""
