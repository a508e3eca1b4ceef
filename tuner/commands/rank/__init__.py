"""The commands that compare whole implementations of one job: `tuner rank a.py b.py`, and `tuner suite`.

Start reading at `implementations.py`. Ranking the configurations of one script is in `commands/predict`.
"""
