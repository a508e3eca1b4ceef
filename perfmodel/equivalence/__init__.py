"""Decides whether two configurations of a launch are the same computation. Start at `judge.py`.

The script's configuration, the baseline, is the specification. An input is legal if the baseline stays in
bounds on it, has no race and gives finite results. A candidate must agree with it on every legal input.
"""
