"""Gives transformed source a place where Triton can read it, and maps its lines back to the user's file."""

import difflib
import hashlib
import linecache
import re

_LOCATION = re.compile(r'"(<transformed-\w+>)":(\d+)')
_original_lines: dict[tuple[str, int], tuple[str, int]] = {}


def source_path(text: str) -> str:
    """Return the name of the file that a function with this source appears to be in. It starts at line 1."""
    return f"<transformed-{hashlib.sha256(text.encode()).hexdigest()[:12]}>"


def register_source(text: str, original_text: str, original_file: str, original_line: int) -> str:
    """Make a function's new source readable, and return its path. The original's `def` is at that line."""
    path = source_path(text)
    lines = text.splitlines(keepends=True)
    linecache.cache[path] = (len(text), None, lines, path)
    matcher = difflib.SequenceMatcher(None, original_text.splitlines(keepends=True), lines, autojunk=False)
    for _, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        for new in range(new_start, new_end):
            old = max(0, min(old_start + new - new_start, old_end - 1))
            _original_lines[path, new + 1] = (original_file, original_line + old)
    return path


def with_original_lines(ir: str) -> str:
    """Return IR whose operations name the lines of the user's file, as those of the script's kernel do."""

    def original(location: re.Match[str]) -> str:
        file, line = _original_lines.get((location[1], int(location[2])), (location[1], int(location[2])))
        return f'"{file}":{line}'

    return _LOCATION.sub(original, ir)
