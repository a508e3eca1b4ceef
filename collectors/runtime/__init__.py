"""A live call's identity (`call_key.py`) and its launch (`launcher.py`), which tuning and serving share."""
