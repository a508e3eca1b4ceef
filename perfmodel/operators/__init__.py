"""Library operators, such as GEMM and attention, described as tiled work.

A library's kernels have no Triton IR to analyse, so formulas say what they demand of a GPU. Start reading at
`operator.py` (one call) and `cost.py` (its time). `transformer.py` lists the calls that a language model
makes.
"""
