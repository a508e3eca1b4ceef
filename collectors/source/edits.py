"""The one way to change Python source: replace spans of its text, and leave every other byte as it is.

Code that wants a change parses the source, finds nodes in the syntax tree, and makes an `Edit` for each.
All the edits of one list refer to the source as it was parsed, and are applied together. The result is used
as a file's new content (see `diff.py`), or is compiled in memory (see `edited_tree.py`). `syntax_edits.py`
makes the edits that must look at the text around a node.
"""

import ast
import io
import tokenize
from codecs import BOM_UTF8
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

PlacedNode = ast.expr | ast.stmt
"""A node of a syntax tree that knows where it starts and ends."""


class Unpatchable(Exception):
    """A change that cannot be made safely. The message says why, as in "its file has no plain launch"."""


class Position(NamedTuple):
    """A place in source, counted as `ast` counts."""

    line: int
    """The first line is 1."""
    column: int
    """The number of UTF-8 bytes before the place on its line, without any byte order mark."""


@dataclass(frozen=True)
class Edit:
    """New text for the span from `start` up to `end`. An empty span makes it an insertion."""

    start: Position
    end: Position
    text: str
    """Its lines end in a line feed, which becomes the file's line ending when the edit is applied."""


@dataclass(frozen=True)
class Splice:
    """An edit in terms of one file's bytes."""

    start_byte: int
    end_byte: int
    content: bytes


def start_of(node: PlacedNode) -> Position:
    """Return the position of a node's first character."""
    return Position(node.lineno, node.col_offset)


def end_of(node: PlacedNode) -> Position:
    """Return the position just after a node's last character."""
    assert node.end_lineno is not None and node.end_col_offset is not None
    return Position(node.end_lineno, node.end_col_offset)


def replacement(node: PlacedNode, text: str) -> Edit:
    """Return an edit that puts text in the place of a node."""
    return Edit(start_of(node), end_of(node), text)


def insertion(position: Position, text: str) -> Edit:
    """Return an edit that adds text at a position."""
    return Edit(position, position, text)


def wrapping(node: PlacedNode, prefix: str, suffix: str) -> list[Edit]:
    """Return the edits that put text around a node. Other edits may still change the node itself."""
    return [insertion(start_of(node), prefix), insertion(end_of(node), suffix)]


def line_deletion(first_line: int, last_line: int) -> Edit:
    """Return an edit that removes whole lines, including `last_line`."""
    return Edit(Position(first_line, 0), Position(last_line + 1, 0), "")


def apply_edits(content: bytes, edits: Iterable[Edit]) -> bytes:
    """Return a UTF-8 file's content with the edits made. Its byte order mark and line endings are kept.

    Insertions at one position appear in the order given. Raises Unpatchable if two edits overlap.
    """
    pieces = []
    copied_up_to = 0
    for splice in splices_of(content, edits):
        pieces.append(content[copied_up_to : splice.start_byte])
        pieces.append(splice.content)
        copied_up_to = splice.end_byte
    pieces.append(content[copied_up_to:])
    return b"".join(pieces)


def apply_edits_to_text(source: str, edits: Iterable[Edit]) -> str:
    """Do the same as `apply_edits`, for source that is already decoded."""
    return apply_edits(source.encode(), edits).decode()


def splices_of(content: bytes, edits: Iterable[Edit]) -> list[Splice]:
    """Convert edits to byte offsets in a file, in the file's order. Raises Unpatchable if two overlap."""
    starts = line_starts(content)
    line_ending = "\r\n" if b"\r\n" in content else "\n"
    splices: list[Splice] = []
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
        splice = Splice(
            start_byte=starts[edit.start.line - 1] + edit.start.column,
            end_byte=starts[edit.end.line - 1] + edit.end.column,
            content=edit.text.replace("\n", line_ending).encode(),
        )
        overlaps = bool(splices) and splice.start_byte < splices[-1].end_byte
        if not overlaps:
            splices.append(splice)
        elif splice != splices[-1]:  # The very same replacement may be asked for twice.
            raise Unpatchable(f"two changes to line {edit.start.line} overlap")
    return splices


def line_starts(content: bytes) -> list[int]:
    """Return the byte offset of column 0 of each line, and lastly the length of the content."""
    starts = [0]
    for line in content.splitlines(keepends=True):
        starts.append(starts[-1] + len(line))
    if content.startswith(BOM_UTF8):
        starts[0] = len(BOM_UTF8)
    return starts


def text_between(source: str, start: Position, end: Position) -> str:
    """Return the text of a span, with a line feed for each Windows line ending."""
    content = source.encode()
    starts = line_starts(content)
    span = content[starts[start.line - 1] + start.column : starts[end.line - 1] + end.column]
    return span.decode().replace("\r\n", "\n")


def is_utf8(content: bytes) -> bool:
    """Return whether a Python file is in UTF-8, which is the only encoding that can be edited as bytes."""
    encoding, _ = tokenize.detect_encoding(io.BytesIO(content).readline)
    return encoding in ("utf-8", "utf-8-sig")
