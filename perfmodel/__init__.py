"""The analytical performance model: what a GPU kernel demands of the hardware, and how long that takes.

    Program ─analysis→ Workload ─lowering→ Demand ─timing→ Estimate

A `Program` is a kernel's Triton IR with its grid and arguments. Its `Workload` counts what the kernel does
on any GPU, and its `Demand` is the load that this puts on one GPU's pipelines. `estimate.py` is the entry
point for the last two steps. Everything here is a pure function, and needs no GPU.
"""
