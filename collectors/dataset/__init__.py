"""Stored measurements of kernels, on which the models are fitted and evaluated.

`rows` is the file format, `families` lists the built-in kernels that `tuner collect` measures, and
`importers` converts other tools' measurements.
"""
