"""The command's half of each backend: what a search and an export must know of one kind of launch.

Start reading at `backend.py`.
"""
