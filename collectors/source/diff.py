"""Shows the change to a user's file as a unified diff, which both `git apply` and `patch -p1` accept.

No command writes to a user's source. It applies its edits in memory, and hands over the diff.
"""

import difflib
import os
import re

_NO_FINAL_NEWLINE = "\n\\ No newline at end of file\n"
_NEEDS_ESCAPE = re.compile(r'["\\\x00-\x1f]')


def unified_diff(file: str, old_content: bytes, new_content: bytes) -> str:
    """Return the diff between two UTF-8 versions of a file. It is empty if they are the same.

    The file is named from the current folder, or from the root if it lies outside that folder.
    """
    name = os.path.relpath(file)
    if name.startswith(".."):
        name = file.lstrip("/")
    diff_lines = difflib.unified_diff(
        _lines(old_content),
        _lines(new_content),
        fromfile=_header_name(f"a/{name}"),
        tofile=_header_name(f"b/{name}"),
    )
    return "".join(line if line.endswith("\n") else line + _NO_FINAL_NEWLINE for line in diff_lines)


def _lines(content: bytes) -> list[str]:
    """Split before decoding, since `str.splitlines` also breaks at characters that end no line of source."""
    return [line.decode() for line in content.splitlines(keepends=True)]


def _header_name(path: str) -> str:
    """Spell a path as git does. `patch` would otherwise end the path at its first space."""
    if _NEEDS_ESCAPE.search(path) or path.endswith(" "):
        escaped = _NEEDS_ESCAPE.sub(lambda match: f"\\{ord(match[0]):03o}", path)
        return f'"{escaped}"'
    if " " in path:
        return f"{path}\t"
    return path
