"""Everything that reads or edits the source code of a user's program. Nothing here imports torch.

`edits.py` is the one way to change source. All other code that wants a change produces `Edit` records.
"""
