"""Reads users' files in the forms that people save them in, and writes files atomically.

`text` decodes any file. On top of it, `tables` reads CSV, `specs` reads a description of a GPU, and
`problems` reads the description of a CUDA kernel's launch. The other modules are small tools for those.
"""
