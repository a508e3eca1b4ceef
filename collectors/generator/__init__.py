"""Writes random Triton kernels, whose measurements teach the models about code that nobody wrote by hand.

`kernels.generate` is the entry point, and `collectors/corpus/generated.py` launches what it writes. A kernel
is built up in a `draft`, from `axes` (tiles and loops), `memory` (loads and stores) and `arithmetic`. The
package `cuda` does the same for CUDA.

The dataset names a kernel by its seed alone, so a seed must give the same kernel for ever. Every random draw
in this package must keep its arguments and its place in the order of draws.
"""
