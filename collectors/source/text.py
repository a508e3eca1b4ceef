"""Reads Python source by the name of its file, which may be a notebook's cell."""

import inspect
import linecache
import tokenize


def read_source(file: str) -> str:
    """Return a file's text as it is now, or an empty string if there is none."""
    linecache.checkcache(file)
    return "".join(linecache.getlines(file))


def definition_at(place: str) -> str:
    """Return the definition that starts at `file:line`, or an empty string if none does."""
    file, _, line = place.rpartition(":")
    try:
        return "".join(inspect.getblock(linecache.getlines(file)[int(line) - 1 :]))
    except (ValueError, SyntaxError, tokenize.TokenError):
        return ""
