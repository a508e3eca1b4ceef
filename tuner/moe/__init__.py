"""`tuner moe`. Start reading at `tune.py`. Only `script.py` and what it imports load torch."""
