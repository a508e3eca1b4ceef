"""Decides which configurations of one launch to consider, to compile and to measure.

- `predictor.py` forecasts configurations, and `pool.py` holds them with their forecasts.
- `proposers.py` suggests configurations, and `vetting.py` checks that they compute the same thing.
- `optimizer.py` learns from measurements. `loop.py` drives it for a kernel, and `ask_tell.py` for a user.
- `final_selection.py` picks the winner of a search, and `prediction.py` picks one with no GPU.
"""
