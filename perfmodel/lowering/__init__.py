"""Turns a `Workload` (what a kernel does) into a `Demand` (the load that this puts on one GPU).

"Lowering" follows what Triton's compiler and the GPU's caches would make of the kernel, without running
either. `lower.py` assembles the result.

| question                                | modules                                                   |
|-----------------------------------------|-----------------------------------------------------------|
| What will the compiler decide?          | `plan`, with `layout` and `matrix`                        |
| How many registers and how much memory? | `resources`, with `shared_memory`                         |
| How many instructions of each class?    | `instructions`, which lists the modules that it builds on |
| How many bytes pass through each cache? | `traffic` and `launch_traffic`, with `windows`            |
"""
