"""`tuner check` as a gate: compares a script's launches with a saved baseline. Start at `gate.py`."""
