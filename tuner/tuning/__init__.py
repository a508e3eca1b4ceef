"""The engine of `tuner run`. Start reading at `run.py`, which lists the stages of a run."""
