"""Serves a language model's recorded replies on loopback, to the product's own client.

A reply is stored under its question, and not under the text of its prompt, which quotes forecasts that
change with every fit. The files in `replies/` say who wrote them.
"""

import contextlib
import json
import tempfile
import tomllib
from pathlib import Path

from surrogate.llm.client import Client
from surrogate.llm.settings import LlmSettings
from tests.scripted_llm import serving

FOLDER = Path(__file__).with_name("replies")
GPU = "H100"
DEVELOPMENT = "development"
HELD_OUT = "held-out"
HALVES = (DEVELOPMENT, HELD_OUT)
"""Prompts and weights are chosen on the first half of the kernels, and reported on the second."""
DECLINED = "No reply was recorded."
_REPLIES_TO_PROBES = {"Say A.": "A", "They are alike.": '{"H": 1}'}
"""The client learns from these that the model has no log-probabilities, and writes JSON."""


def read_replies(name):
    """Return the contents of one file of replies."""
    return tomllib.loads((FOLDER / f"{name}.toml").read_text())


def percentages(forecast):
    """Convert a stored forecast such as `G30 H70` to the JSON object that the prompt asks for."""
    return {word[0]: int(word[1:]) for word in forecast.split()}


@contextlib.contextmanager
def replaying(look_up, prompts_folder=None, surrogate="both"):
    """Yield a client whose server answers by `look_up`. Its cache of replies starts empty.

    `look_up` takes a prompt, and returns the question's name and the recorded reply, which may be empty.
    With a `prompts_folder`, each prompt is written to a file there that is named after its question.
    """

    def answer(request):
        system, prompt = (message["content"] for message in request["messages"])
        if prompt in _REPLIES_TO_PROBES:
            return _REPLIES_TO_PROBES[prompt]
        question, reply = look_up(prompt)
        if prompts_folder:
            prompts_folder.mkdir(parents=True, exist_ok=True)
            (prompts_folder / f"{question}.txt").write_text(f"{system}\n\n{prompt}\n")
        return json.dumps(reply) if reply else DECLINED

    with serving(answer) as url, tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        yield Client(LlmSettings("recorded", url, surrogate=surrogate), warn=lambda message: None)
