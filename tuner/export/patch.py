"""A unified diff that writes winners into their kernels' source."""

import ast
import difflib
import io
import os
import re
import tokenize
from codecs import BOM_UTF8
from collections.abc import Callable, Sequence
from pathlib import Path

from collectors.errors import RunError
from collectors.io.digests import file_digest
from collectors.source.edits import Edit, Unpatchable
from tuner.export.host_patch import host_edits
from tuner.export.kernel_patch import kernel_edits
from tuner.winners.rule import Rule
from tuner.winners.tuned import Tuned
from tuner.winners.winner import Winner


def as_patch(tuned: Tuned, warn: Callable[[str], None]) -> str:
    for name in {winner.kernel for winner in tuned.winners if winner.kind == "cuda"}:
        warn(f"{name} is left out: only Triton kernels are patched.")
    winners = _without_overruled([winner for winner in tuned.winners if winner.kind != "cuda"])
    current = [
        winner
        for winner in winners
        if winner.source_digest and winner.source_digest == file_digest(winner.source_file)
    ]
    for name in {winner.kernel for winner in winners} - {winner.kernel for winner in current}:
        warn(f"{name} is left out: its file has changed or moved since it was tuned.")
    files = dict.fromkeys(winner.source_file for winner in current)
    patch = "".join(
        _patch_file(file, [winner for winner in current if winner.source_file == file], tuned.rules, warn)
        for file in files
    )
    if not patch:
        raise RunError("there is nothing to patch.")
    return patch


def _without_overruled(winners: Sequence[Winner]) -> list[Winner]:
    """Of a marked function and its kernel, only one is patched: the function, if it gained anything."""
    gained = {winner.marked for winner in winners if winner.marked and winner.time_us != winner.baseline_us}
    kernels = {marked.kernel for marked in gained}
    return [won for won in winners if (won.marked in gained if won.marked else won.kernel not in kernels)]


def _patch_file(
    file: str, winners: Sequence[Winner], rules: Sequence[Rule], warn: Callable[[str], None]
) -> str:
    content = Path(file).read_bytes()
    if not is_utf8(content):
        warn(f"{file} is left out: it is not UTF-8.")
        return ""
    source = content.decode("utf-8-sig")
    tree = ast.parse(source)
    edits = []
    for name in dict.fromkeys(winner.kernel for winner in winners):
        named = [winner for winner in winners if winner.kernel == name]
        families = {(winner.family, winner.device_name) for winner in named}
        kernel_rules = [rule for rule in rules if (rule.family, rule.device_name) in families]
        try:
            is_host = named[0].kind == "host"
            edits += (
                host_edits(source, tree, named)
                if is_host
                else kernel_edits(source, tree, named, kernel_rules, warn)
            )
        except Unpatchable as reason:
            warn(f"{name} is left out: {reason}. `tuner exec` needs no patch.")
    return unified_diff(file, content, edited(content, edits))


def is_utf8(content: bytes) -> bool:
    return tokenize.detect_encoding(io.BytesIO(content).readline)[0] in ("utf-8", "utf-8-sig")


def edited(content: bytes, edits: Sequence[Edit]) -> bytes:
    """New lines end as the file's do."""
    lines = content.splitlines(keepends=True)

    def offset(line: int | None, column: int | None) -> int:
        assert line and column is not None
        return sum(map(len, lines[: line - 1])) + column + 3 * (line == 1 and content.startswith(BOM_UTF8))

    def span(edit: Edit) -> tuple[int, int]:
        node = edit.node
        start, end = offset(node.lineno, node.col_offset), offset(node.end_lineno, node.end_col_offset)
        return end if edit.follows else start, start if edit.precedes else end

    newline = "\r\n" if b"\r\n" in content else "\n"
    for edit in sorted(edits, key=span)[::-1]:
        start, end = span(edit)
        content = content[:start] + edit.text.replace("\n", newline).encode() + content[end:]
    return content


def unified_diff(file: str, old: bytes, new: bytes) -> str:
    before, after = ([line.decode() for line in version.splitlines(keepends=True)] for version in (old, new))
    name = file.lstrip("/") if os.path.relpath(file).startswith("..") else os.path.relpath(file)
    diff = difflib.unified_diff(before, after, _header_name(f"a/{name}"), _header_name(f"b/{name}"))
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in diff
    )


def _header_name(path: str) -> str:
    """Spell a path as git does. `patch` would otherwise end it at its first space."""
    if re.search(r'["\\\x00-\x1f]| $', path):
        escaped = re.sub(r'["\\\x00-\x1f]', lambda match: f"\\{ord(match[0]):03o}", path)
        return f'"{escaped}"'
    return f"{path}\t" if " " in path else path
