"""The command's half of each backend: what a search must know of a kind of launch. See `backend.py`."""
