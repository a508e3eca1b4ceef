"""What to change in a kernel, and what that is predicted to gain."""
