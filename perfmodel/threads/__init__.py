"""Finds what a CUDA or HIP kernel does, by running a few of its blocks on the CPU.

Such a kernel's code is that of one thread, which gives this package its name. Start at `analyse.py`.

| step | modules |
|---|---|
| read the compiler's output into one small instruction set | `ptx` and `llvm` with their parts, `code` |
| run some blocks, computing addresses and branches | `executor`, `flow`, `memory`, `local_memory` |
| find the blocks that do not return at once | `busy_blocks` |
| count their instructions and their memory traffic | `analyse`, `counts`, `accesses`, `work` |
| turn the counts into a demand on one GPU | `lower` |
| explain the counts, and compare two launches by them | `advice`, `agreement` |
| run some blocks with every value, to check their results | `emulator`, `warps`, `shared_races` |
"""
