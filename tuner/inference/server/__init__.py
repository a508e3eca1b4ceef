"""A serving engine under load. Start at `serve.py`."""
