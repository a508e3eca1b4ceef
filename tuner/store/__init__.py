"""Measurements, winners and rules on disk: the SQLite store under `./.tuner`, and files of JSON.

Start reading at `database.py`. A winner is the best configuration for one exact call of a kernel, and a rule
chooses a configuration by a call's sizes.
"""
