"""Registers, spills and the instruction mix, read from compiled kernels."""
