"""Reads a compiled kernel's registers, spills and instruction mix, for the performance model.

`cubin` reads NVIDIA's binaries and `amdgcn` reads AMD's assembly. Both use `regions` to find the loops.
"""
