"""Parses edited source so that its nodes have the positions of the unedited file.

Code that is edited only in memory is still shown from the file on disk, by tracebacks and by `inspect`. So
its line numbers must be the file's, even where an edit adds lines. Each position in the edited text is mapped
back: text that was kept goes to where it came from, and new text goes to where its edit starts.
"""

import ast
from bisect import bisect_right
from collections.abc import Sequence
from typing import cast

from collectors.source.edits import (
    Edit,
    PlacedNode,
    Position,
    apply_edits,
    end_of,
    line_starts,
    splices_of,
    start_of,
)


def parse_edited(source: str, edits: Sequence[Edit]) -> ast.Module:
    """Return the syntax tree of the edited source, with the lines and columns of `source`."""
    position_map = _PositionMap(source.encode(), edits)
    tree = ast.parse(position_map.edited_content.decode())
    for node in ast.walk(tree):
        if "lineno" in node._attributes:
            position_map.move_back(cast(PlacedNode, node))
    return tree


class _PositionMap:
    """The correspondence between positions in a file's edited content and in its original content."""

    def __init__(self, content: bytes, edits: Sequence[Edit]) -> None:
        self.edited_content = apply_edits(content, edits)
        self._original_line_starts = line_starts(content)[:-1]
        self._edited_line_starts = line_starts(self.edited_content)
        self._splices = splices_of(content, edits)
        self._edited_splice_starts: list[int] = []
        """For each splice, the offset of its new text in the edited content."""
        added_bytes = 0
        for splice in self._splices:
            self._edited_splice_starts.append(splice.start_byte + added_bytes)
            added_bytes += len(splice.content) - (splice.end_byte - splice.start_byte)

    def move_back(self, node: PlacedNode) -> None:
        """Give a node of the edited content the span that it has in the original."""
        node.lineno, node.col_offset = self._original_position(start_of(node))
        node.end_lineno, node.end_col_offset = self._original_position(end_of(node))

    def _original_position(self, edited: Position) -> Position:
        offset = self._original_offset(self._edited_line_starts[edited.line - 1] + edited.column)
        line = bisect_right(self._original_line_starts, offset)
        return Position(line, offset - self._original_line_starts[line - 1])

    def _original_offset(self, edited_offset: int) -> int:
        latest = bisect_right(self._edited_splice_starts, edited_offset) - 1
        if latest < 0:
            return edited_offset
        splice = self._splices[latest]
        bytes_past_new_text = edited_offset - self._edited_splice_starts[latest] - len(splice.content)
        if bytes_past_new_text < 0:
            return splice.start_byte
        return splice.end_byte + bytes_past_new_text
