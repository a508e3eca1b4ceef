"""Writes random Triton kernels for the corpus. A seed gives the same kernel for ever, as rows refer to it."""
