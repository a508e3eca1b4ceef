"""Finds out what a script reads, so that a command can tell whether an earlier answer still holds.

`watcher.py` runs beside the script and writes a `journal.py`, whose entries are the `states.py` of files.
"""
