"""Runs code that a language model wrote with no network, no secrets and only the files that it needs.

`policy.py` says what such code may use, and `server.py` starts a fork server whose children are held to that.
"""
