"""Reads Python source by the name of its file. It uses `linecache`, so a notebook's cell can be read too."""

import inspect
import linecache
import tokenize


def read_source(file: str) -> str:
    """Return a file's text as it is now, or an empty string if there is no such file."""
    linecache.checkcache(file)
    return "".join(linecache.getlines(file))


def definition_at(place: str) -> str:
    """Return the text of the definition that starts at `file:line`, or an empty string if none does."""
    file, _, line = place.rpartition(":")
    try:
        lines_from_there = linecache.getlines(file)[int(line) - 1 :]
        return "".join(inspect.getblock(lines_from_there))
    except (ValueError, SyntaxError, tokenize.TokenError):
        return ""
