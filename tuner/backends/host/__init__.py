"""What the search needs to know of host functions."""
