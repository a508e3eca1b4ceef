"""Forecasts with intervals, on top of the analytical model."""

import os
import sys

# Python prefers this package to a user's folder of the same name that has no __init__.py. Share the name.
_folders = [os.path.abspath(os.path.join(folder, __name__)) for folder in sys.path]
__path__ = list(dict.fromkeys([*filter(os.path.isdir, _folders), *__path__]))
