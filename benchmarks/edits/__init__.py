"""Edits to real kernels, on which the gate of `tuner check` is scored. Nothing may be fitted on them."""
