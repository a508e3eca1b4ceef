"""Reads a plan and a module out of a language model's reply, for `tuner optimize`. Nothing is executed here.

The model is asked for a short plan, and then a whole module: Triton kernels and the function that launches
them. Replies often leave out what did not change, or add tests. So the module is built from just the
definitions that the launching function needs, and any that are missing are taken from the module that the
model was shown.
"""

import ast
import re
from collections.abc import Sequence

from collectors.io.printable import printable
from collectors.records.extraction import Extraction
from collectors.source.definitions import Definition, definitions, module_text, needed_definitions

MAX_PLAN_CHARACTERS = 400
MAX_SOURCE_CHARACTERS = 60_000
_USUAL_IMPORTS = "import math\nimport torch\nimport triton\nimport triton.language as tl\n"
_STREAM_ATTRIBUTES = ("Stream", "ExternalStream", "set_stream", "stream")
_CODE_BLOCK = re.compile(
    r"^ *```(?:py\w*)? *\r?\n(.*?)(?:^ *```|\Z)", re.DOTALL | re.MULTILINE | re.IGNORECASE
)
"""A fenced block of Python. The closing fence may be missing from a reply that was cut short."""
_PLAN_HEADING = re.compile(r"^\W*plan\W*", re.IGNORECASE)
_DEFINES_SOMETHING = re.compile(r"\b(def|import) ")


class Unusable(Exception):
    """A reply that gives no module. The message says why, in words that the model can act on."""


def split_reply(text: str) -> tuple[str, str]:
    """Return a reply's plan, which is the text before its first code block, and the code of all blocks."""
    introduction = text.partition("```")[0]
    plan = " ".join(_PLAN_HEADING.sub("", introduction).split())
    blocks = [block for block in _CODE_BLOCK.findall(text) if _DEFINES_SOMETHING.search(block)]
    return plan[:MAX_PLAN_CHARACTERS], "\n".join(blocks)


def as_module(code: str, parent: str, extraction: Extraction) -> str:
    """Return the module for a reply's code, completed from the module `parent`. Raises Unusable."""
    replied = _parse(code)
    available = _without_redefined(replied)
    for fallback in (parent, _USUAL_IMPORTS):
        defined_names = {name for definition in available for name in definition.names}
        borrowed = [
            definition for definition in definitions(fallback) if not definition.names & defined_names
        ]
        available = borrowed + available

    parts = needed_definitions(available, [extraction.function])
    if not any(part in replied for part in parts):
        raise Unusable(f"it defines nothing that `{extraction.function}` uses")
    launcher = [part for part in parts if extraction.function in part.names][-1]
    _check_signature(launcher, extraction)
    if any(map(_mentions_streams, parts)):
        raise Unusable("it works on another stream")
    helpers = [part for part in parts if part is not launcher]
    return module_text([*helpers, launcher])


def _parse(code: str) -> list[Definition]:
    if not code.strip():
        raise Unusable("the reply has no Python code block")
    if len(code) > MAX_SOURCE_CHARACTERS:
        raise Unusable(f"the code is over {MAX_SOURCE_CHARACTERS:,} characters")
    try:
        return definitions(printable(code))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise Unusable(f"it is not Python: {error}") from None


def _without_redefined(replied: Sequence[Definition]) -> list[Definition]:
    """Keep all imports, and the last of the other definitions of each name."""
    kept = []
    for index, definition in enumerate(replied):
        is_redefined = any(later.names == definition.names for later in replied[index + 1 :])
        if definition.is_import or not is_redefined:
            kept.append(definition)
    return kept


def _check_signature(launcher: Definition, extraction: Extraction) -> None:
    """Raise Unusable unless the launching function starts with the original's parameters."""
    names = [argument.name for argument in extraction.cases[0]]
    if isinstance(launcher.node, ast.FunctionDef):
        parameters = [parameter.arg for parameter in launcher.node.args.args]
        if parameters[: len(names)] == names:
            return
    raise Unusable(f"it must keep the signature `{extraction.function}({', '.join(names)})`")


def _mentions_streams(definition: Definition) -> bool:
    attributes = [node.attr for node in ast.walk(definition.node) if isinstance(node, ast.Attribute)]
    return any(attribute in _STREAM_ATTRIBUTES for attribute in attributes)
