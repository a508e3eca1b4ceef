"""Scores rules by replay, on kernels that were swept over a range of sizes."""
