"""Predicts the time, memory, power and cost of library operators and of whole language models.

Start at `operators.py` for `tuner ops`, at `whole_model.py` for one batch of requests through a model, at
`server/serve.py` for a server under load, and at `compare.py` for the choice among GPUs.
"""
