"""Reads a plan and a module out of a reply. Nothing is executed here."""

import ast
import re

from collectors.io.printable import printable
from collectors.records.extraction import Extraction
from tuner.rewrite.checks.definitions import definitions, module_text, needed

MAX_PLAN_CHARACTERS, MAX_SOURCE_CHARACTERS = 400, 60_000
_USUAL_IMPORTS = "import math\nimport torch\nimport triton\nimport triton.language as tl\n"
_STREAMS = ("Stream", "ExternalStream", "set_stream", "stream")


class Unusable(Exception):
    """The message says why, in words that the model can act on."""


def split_reply(text: str) -> tuple[str, str]:
    """The plan and the code. A later block's definitions replace an earlier one's."""
    blocks = re.findall(
        r"^ *```(?:py\w*)? *\r?\n(.*?)(?:^ *```|\Z)", text, re.DOTALL | re.MULTILINE | re.IGNORECASE
    )
    plan = " ".join(re.sub(r"(?i)^\W*plan\W*", "", text.partition("```")[0]).split())
    return plan[:MAX_PLAN_CHARACTERS], "\n".join(
        block for block in blocks if re.search(r"\b(def|import) ", block)
    )


def as_module(code: str, parent: str, extraction: Extraction) -> str:
    """Only what the launching function needs, with anything missing taken from `parent`. Raises Unusable."""
    if not code.strip():
        raise Unusable("the reply has no Python code block")
    if len(code) > MAX_SOURCE_CHARACTERS:
        raise Unusable(f"the code is over {MAX_SOURCE_CHARACTERS:,} characters")
    try:
        given = definitions(printable(code))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise Unusable(f"it is not Python: {error}") from None
    known = [
        own
        for at, own in enumerate(given)
        if own.is_import or all(own.names != new.names for new in given[at + 1 :])
    ]
    for fallback in (parent, _USUAL_IMPORTS):
        taken = set[str]().union(*(own.names for own in known))
        known = [own for own in definitions(fallback) if not own.names & taken] + known
    parts = needed(known, [extraction.function])
    if not any(own in given for own in parts):
        raise Unusable(f"it defines nothing that `{extraction.function}` uses")
    names = [argument.name for argument in extraction.cases[0]]
    last = [own for own in parts if extraction.function in own.names][-1]
    if (
        not isinstance(last.node, ast.FunctionDef)
        or [own.arg for own in last.node.args.args[: len(names)]] != names
    ):
        raise Unusable(f"it must keep the signature `{extraction.function}({', '.join(names)})`")
    if any(getattr(node, "attr", "") in _STREAMS for own in parts for node in ast.walk(own.node)):
        raise Unusable("it works on another stream")
    return module_text([*(own for own in parts if own is not last), last])
