"""Benchmarks on the kernels of three Triton libraries: Liger-Kernel, fla-core and FlagGems."""
