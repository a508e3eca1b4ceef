"""The user's program as a whole: where its time goes, and whether the winners make it faster."""
