"""Reads users' files in the forms that people save them in, and writes files atomically."""
