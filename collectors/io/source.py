"""Python source by the name of its file, which may be a notebook's cell."""

import linecache


def read_source(file: str) -> str:
    """Empty if there is none."""
    linecache.checkcache(file)
    return "".join(linecache.getlines(file))
