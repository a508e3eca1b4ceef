"""Edits of users' source, and the marked code that is compiled from them."""

import ast
import inspect
import sys
import traceback
from codecs import BOM_UTF8

import pytest

from collectors.records.marks import MarkedFunction
from collectors.source.edits import Unpatchable, apply_edits, line_deletion, replacement, wrapping
from collectors.source.host_function import HostSource
from collectors.source.marked_code import ASK_FOR_MARKED, compile_marked, is_marked
from collectors.source.syntax import find_function, launches_in, tree_digest, unused_name
from collectors.source.syntax_edits import keywords_added

TUNED = {"BLOCK": 128, "num_warps": 8}
HOSTS = {
    "expression": "def host(n):\n    block = 32\n    return kernel[n // block](block)\n",
    "one line": "def host(n): block = 32; return kernel[n // block](block)\n",
    "global": 'block = 32\ndef host(n):\n    """Doc."""\n    return kernel[n // block](block)\n',
    "tabs": "def host(n):\n\tblock = 16\n\tblock = 2 * block\n\treturn kernel[n // block]((block))\n",
    "between compound statements": """
def host(n):
    if n < 100:
        block = 16
    else:
        block = 32  # Large.
    for _ in range(1):
        return kernel[n // block](
            block,
        )
""",
    "decorated first statement": """
def host(n):
    @staticmethod
    def unused(): ...
    block = 32
    return kernel[n // block](block)
""",
    "dictionary": """
def host(n):
    options = dict([("BLOCK", 32), ("num_warps", 4)])
    return kernel[n // options["BLOCK"]](**options)
""",
}


class Kernel:
    """A stand-in whose launch returns its grid and its settings."""

    def __getitem__(self, grid):
        return lambda BLOCK, num_warps=4: (grid, BLOCK, num_warps)


def marked_function(path):
    """Mark the block size and the warps of the only launch in a file's last function."""
    tree = ast.parse(path.read_bytes())
    function = tree.body[-1]
    source = HostSource(function, launches_in(function)[0], ["BLOCK"], tree_digest(tree))
    marks = (source.host_mark("BLOCK"), source.launch_mark("num_warps"))
    return MarkedFunction(path.name, source.tree_digest, function.name, "kernel", marks)


@pytest.fixture
def load_marked(tmp_path, monkeypatch):
    def load(source, tuned):
        path = tmp_path / "host.py"
        path.write_text(source)
        monkeypatch.setattr(sys, ASK_FOR_MARKED, lambda names: tuned, raising=False)
        module_globals = {"kernel": Kernel()}
        exec(compile_marked(str(path), [marked_function(path)]), module_globals)
        return module_globals["host"]

    return load


@pytest.mark.parametrize("case", HOSTS)
@pytest.mark.parametrize(("tuned", "launch"), [(TUNED, (8, 128, 8)), ({}, (32, 32, 4))])
def test_marked_code_uses_the_tuned_values_or_else_its_own(load_marked, case, tuned, launch):
    host = load_marked(HOSTS[case], tuned)
    assert is_marked(host.__code__)
    assert host(1024) == launch


def test_marked_code_has_the_lines_and_columns_of_its_file(load_marked):
    source = HOSTS["between compound statements"]
    host = load_marked(source, {"BLOCK": 0})
    assert inspect.getsource(host) == source.lstrip()
    with pytest.raises(ZeroDivisionError) as raised:
        host(1024)
    frame = traceback.extract_tb(raised.tb)[-1]
    assert source.split("\n")[frame.lineno - 1][frame.colno : frame.end_colno] == "n // block"


def test_a_variable_that_an_elif_sets_is_not_read_after_the_branch_above(load_marked):
    source = """
def host(n):
    if n == 0:
        pass
    elif n < 100:
        block = 16
    else:
        block = 32
    return n and kernel[n // block](block)
"""
    host = load_marked(source, TUNED)
    assert [host(0), host(64), host(1024)] == [0, (0, 128, 8), (8, 128, 8)]


def test_edits_keep_the_byte_order_mark_and_the_line_endings():
    content = BOM_UTF8 + "é = 1\r\nb = 2\r\nc = 3".encode()
    first, _, third = ast.parse(content).body
    edits = [replacement(third.value, "(\n4)"), line_deletion(2, 2), *wrapping(first.value, "f(", ")")]
    assert apply_edits(content, edits) == BOM_UTF8 + "é = f(1)\r\nc = (\r\n4)".encode()
    assert apply_edits(content, [line_deletion(1, 2)]) == BOM_UTF8 + b"c = 3"


def test_two_different_replacements_of_one_node_are_refused():
    literal = ast.parse("block = 32").body[0].value
    assert apply_edits(b"block = 32", [replacement(literal, "128")] * 2) == b"block = 128"
    with pytest.raises(Unpatchable, match="overlap"):
        apply_edits(b"block = 32", [replacement(literal, "128"), replacement(literal, "64")])


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("f(a,)", "f(a, k=1,)"),
        ("f(a, b=(2))", "f(a, b=(2), k=1)"),
        ("f((a  # (x)\n),  # )\n)", "f((a  # (x)\n), k=1,  # )\n)"),
    ],
)
def test_a_keyword_goes_outside_the_brackets_of_the_last_argument(call, expected):
    edit = keywords_added(call, ast.parse(call, mode="eval").body, {"k": "1"})
    assert apply_edits(call.encode(), [edit]).decode() == expected


def test_a_function_that_an_except_clause_defines_again_is_ambiguous():
    tree = ast.parse("try:\n    def host(): pass\nexcept ImportError:\n    def host(): pass\n")
    assert find_function(tree, "host") is None


def test_a_new_name_avoids_the_alias_of_an_import():
    assert unused_name(ast.parse("import math as tuned"), "tuned") == "tuned_"
