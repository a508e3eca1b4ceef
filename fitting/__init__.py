"""Fits the constants and models that are shipped, and refreshes their data. `python -m fitting` lists how."""
