"""Checks, forecasts and ranks rewrites of a kernel's source, for `tuner optimize`. Start at `funnel.py`."""
