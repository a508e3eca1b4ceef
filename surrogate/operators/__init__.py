"""The learned correction for library operators."""
