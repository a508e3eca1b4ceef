"""Decides whether two configurations of a launch are the same computation. Start at `judge.py`.

The configuration in the user's script, the baseline, is the specification. An input is legal if the baseline
stays in bounds on it, has no race and gives finite results. A candidate must agree with the baseline on every
legal input. This package searches for a legal input on which it does not, by running a few programs of both
on the CPU. It can find a counterexample, but gives no proof.

| modules | job |
|---|---|
| `judge`, `evidence` | run the checks in order, and hold their outcome |
| `emulated`, `triton_launch`, `thread_launch` | run a configuration of a Triton, CUDA or HIP launch |
| `triton_uses`, `thread_uses` | find what a kernel does with the data in each buffer |
| `inputs`, `float_inputs`, `integer_inputs` | choose inputs that could tell two configurations apart |
| `comparison`, `atomics`, `races`, `writers` | compare two configurations on one input |
| `triton_structure`, `triton_schedule` | find other code, and unsafe prefetches, from the IR alone |
| `paths` | reads the tests that a kernel makes of its sizes |
| `summation` | reads the order in which compiled code adds floats |
"""
