"""The steps from a few tuned shapes of a kernel to a rule that picks a configuration at any size.

`tuner/tuning/rule_fitting.py` puts them in order.
"""
