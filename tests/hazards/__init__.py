"""Random Triton kernels with a planted hazard, which test whether tuning ever accepts a wrong configuration.

A hazard makes some values of a parameter wrong on a legal input, though they are right on the script's own.
Each such kernel has a twin: the same kernel without the hazard, which must still be tuned.

`draft.py` draws what the two share, `kinds.py` writes each kind of hazard, and `score.py` asks the tuner.
"""
