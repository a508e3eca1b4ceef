"""Turns a `Program` (a kernel's Triton IR and arguments) into a `Workload` (counts of what the kernel does).

The analysis runs the integer part of the IR with numpy, for a sample of the grid, and so learns the lengths
of the loops and the addresses of the loads and stores. It needs no GPU. `analyse.py` is the entry point.

| step                   | modules                                                               |
|------------------------|-----------------------------------------------------------------------|
| run the IR             | `interpreter`, `state`, `integers`, `floats`, `memory`                |
| watch the addresses    | `trace`, which runs `survey` and then `tiles`, `requests` and `masks` |
| describe what was seen | `classify`, `dots`, `accesses`, `scatter`, `extents`                  |
| compare two results    | `footprint`                                                           |
"""
