"""Everything that reads or edits the source code of a user's program."""
