"""A unified diff that writes winners into their kernels' source."""

import ast
import difflib
import io
import os
import re
import tokenize
from collections.abc import Callable, Sequence
from pathlib import Path

from collectors.errors import RunError
from collectors.winner import Winner, file_digest
from tuner.formatting import triton_config, without_unset

_Edit = tuple[ast.expr | ast.keyword, str, bool]
"""A node, and the text that replaces it, or with True that follows it."""


class _Unpatchable(Exception):
    pass


def as_patch(winners: Sequence[Winner], warn: Callable[[str], None]) -> str:
    current = [
        winner
        for winner in winners
        if winner.source_digest and winner.source_digest == file_digest(winner.source_file)
    ]
    for name in {winner.kernel for winner in winners} - {winner.kernel for winner in current}:
        warn(f"{name} is left out: its file has changed or moved since it was tuned.")
    files = dict.fromkeys(winner.source_file for winner in current)
    patch = "".join(
        _patch_file(file, [winner for winner in current if winner.source_file == file], warn)
        for file in files
    )
    if not patch:
        raise RunError("there is nothing to patch.")
    return patch


def _patch_file(file: str, winners: Sequence[Winner], warn: Callable[[str], None]) -> str:
    content = Path(file).read_bytes()
    if tokenize.detect_encoding(io.BytesIO(content).readline)[0] not in ("utf-8", "utf-8-sig"):
        warn(f"{file} is left out: it is not UTF-8.")
        return ""
    tree, lines, edits = ast.parse(content), content.splitlines(keepends=True), []
    for name in dict.fromkeys(winner.kernel for winner in winners):
        try:
            edits += _edits(tree, name, [winner for winner in winners if winner.kernel == name])
        except _Unpatchable as reason:
            warn(f"{name} is left out: {reason}. `tuner exec` needs no patch.")

    def offset(line: int | None, column: int | None) -> int:
        assert line and column is not None
        return (
            sum(map(len, lines[: line - 1]))
            + column
            + 3 * (line == 1 and content.startswith(b"\xef\xbb\xbf"))
        )

    patched, newline = content, "\r\n" if b"\r\n" in content else "\n"
    for node, text, follows in sorted(
        edits, key=lambda edit: (edit[0].lineno, edit[0].col_offset, edit[2]), reverse=True
    ):
        start, end = offset(node.lineno, node.col_offset), offset(node.end_lineno, node.end_col_offset)
        patched = patched[: end if follows else start] + text.replace("\n", newline).encode() + patched[end:]
    before, after = (
        [line.decode() for line in version.splitlines(keepends=True)] for version in (content, patched)
    )
    name = file.lstrip("/") if os.path.relpath(file).startswith("..") else os.path.relpath(file)
    diff = difflib.unified_diff(before, after, f"a/{name}", f"b/{name}")
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in diff
    )


def _edits(tree: ast.Module, name: str, winners: Sequence[Winner]) -> list[_Edit]:
    if winners[0].kind == "host":
        raise _Unpatchable("its values are the defaults of `tuner.param`, which are for you to change")
    launches = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Call)
        and isinstance(node.func, ast.Subscript)
        and ast.unparse(node.func.value) == name
    ]
    definitions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and node.name == name]
    if len(definitions) != 1:
        raise _Unpatchable("its file does not define it exactly once")
    given = {keyword.arg for call in launches for keyword in call.keywords}
    positional = {
        argument.arg for call in launches for argument in definitions[0].args.args[: len(call.args)]
    }
    if winners[0].kind == "autotuner":
        return [_list_edit(definitions[0], winners, given | positional)]
    configs = {tuple(without_unset(winner.config).items()) for winner in winners}
    if len(launches) != 1 or len(configs) != 1 or None in given:
        raise _Unpatchable(
            "with no autotuner, it needs one plain launch in its file, and one winner for all shapes"
        )
    [call], config = launches, dict(configs.pop())
    values = dict(zip((argument.arg for argument in definitions[0].args.args), call.args, strict=False))
    values |= {str(keyword.arg): keyword.value for keyword in call.keywords}
    added = "".join(f", {key}={value!r}" for key, value in config.items() if key not in values)
    last = (call.keywords or call.args)[-1]
    changes: list[_Edit] = [
        (values[key], repr(value), False) for key, value in config.items() if key in values
    ]
    return [*changes, (last.value if isinstance(last, ast.keyword) else last, added, True)]


def _list_edit(definition: ast.FunctionDef, winners: Sequence[Winner], given: set[str | None]) -> _Edit:
    if any(
        winner.constants.get(key) != value
        for winner in winners
        for key, value in winner.config.items()
        if key in given
    ):
        raise _Unpatchable("a winner changes a value that the launch passes")
    for decorator in definition.decorator_list:
        if isinstance(decorator, ast.Call) and re.search("tune", ast.unparse(decorator.func)):
            listed = next((keyword.value for keyword in decorator.keywords if keyword.arg == "configs"), None)
            if (listed := listed or next(iter(decorator.args), None)) and "pre_hook" not in ast.unparse(
                listed
            ):
                own = (
                    {key: value for key, value in winner.config.items() if key not in given}
                    for winner in winners
                )
                indent = " " * definition.col_offset
                lines = "".join(f"{indent}    {entry},\n" for entry in dict.fromkeys(map(triton_config, own)))
                return listed, f"[\n{lines}{indent}]", False
    raise _Unpatchable("its list of configurations is not in a decorator, or has hooks")
