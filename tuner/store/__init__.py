"""Measurements and winners on disk. Start reading at `database.py`."""
