"""The command line, built with Typer. Start reading at `main.py`, which lists every command.

A command is a thin function: it gathers its options into a request, calls the package that does the work,
and prints the result through one of the `display*.py` modules. Its docstring is its text in `--help`.
"""
