"""Lifts one launch out of a script as a function, and checks rewrites of that function against it."""
