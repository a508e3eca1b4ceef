"""Reads Triton IR, the text that Triton's front end makes of a kernel, without running it.

`parser.py` turns the text into the tree that `syntax.py` defines. `dataflow.py` says which values depend on
which, and `liveness.py` how many are held at once. The analysis and the emulator both build on these.
"""
