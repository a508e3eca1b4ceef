"""A small kernel library whose wheel ships predicted picks, and its check on a GPU."""
