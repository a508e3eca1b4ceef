"""The command line that `python -m benchmarks` and `python -m fitting` share.

Each of their programs is a module with a function `main`, which reads `sys.argv`. The module's docstring is
the program's help, and its first line is the program's summary.
"""

import argparse
import ast
import importlib
import importlib.util
import sys
from pathlib import Path


def dispatch(package, programs):
    """Run the program that the first argument names, or list them all. `programs` gives each one's module."""
    if len(sys.argv) == 1 or sys.argv[1] in ("-h", "--help"):
        print(f"usage: python -m {package} NAME [--help | ARGUMENTS...]\n")
        for name, module in programs.items():
            print(f"{name:22}{_summary(module)}")
        return
    name, *arguments = sys.argv[1:]
    if name not in programs:
        print(f"There is no {name!r}. `python -m {package}` lists the names.", file=sys.stderr)
        sys.exit(2)
    sys.argv = [f"python -m {package} {name}", *arguments]
    importlib.import_module(programs[name]).main()


def new_parser(docstring):
    """Return a parser whose help is a program's docstring."""
    return argparse.ArgumentParser(
        prog=sys.argv[0], description=docstring, formatter_class=argparse.RawDescriptionHelpFormatter
    )


def _summary(module):
    """Return the first line of a module's docstring, without importing the libraries that it needs."""
    source = Path(importlib.util.find_spec(module).origin).read_text()
    return ast.get_docstring(ast.parse(source)).splitlines()[0]
