"""A language model as a forecaster of speed-ups: its client, prompts, evaluation and fine-tuning.

Start reading at `forecaster.py`. Every call to a language model, for any purpose, goes through `client.py`.
"""
