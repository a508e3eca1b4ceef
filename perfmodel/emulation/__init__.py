"""Runs programs of a Triton kernel on the CPU with numpy, on real tensors or on made-up data.

A program is one instance of the kernel in a launch's grid. The checks that two configurations compute the
same (`perfmodel.equivalence`) are built on this package.

| module | job |
|---|---|
| `emulator` | runs a kernel's control flow: start here |
| `operations`, `folds` | compute arithmetic, and reductions and scans |
| `tile_access` | turns loads, stores and atomics into requests to a memory |
| `memory`, `atomics` | the interface of a memory, and what atomics do to one |
| `tensor_memory`, `checked_memory` | memories that are backed by real bytes |
| `sampling` | runs all of a grid if that is affordable, and else a part |
| `virtual_memory`, `fills` | a memory of any size, and the made-up data in it |
| `slicing` | finds the operations that suffice to compute addresses |
"""
