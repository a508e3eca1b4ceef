"""Predicts a language-model server under load, by simulating its engine step by step.

Start at `serve.py` for one deployment, and at `comparison.py` for the search for the cheapest.
"""
