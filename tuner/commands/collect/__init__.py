"""The work behind the commands that make datasets and GPU specs: `tuner collect`, `import` and `calibrate`.

Start reading at `collect.py`. It hands over to `scheduler.py`, which runs a `sweep.py` for each kernel.
"""
