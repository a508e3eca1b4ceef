"""A stand-in for a language model's server, on loopback, whose answers a test writes.

`serving` speaks enough of OpenAI's, Anthropic's and Gemini's protocols for LiteLLM to accept its replies.
`scripted` makes answers to the two questions that a search asks: which configurations to try, and how a
candidate compares with a reference. They test the mechanism, and say nothing about any real model.
"""

import csv
import json
import math
import random
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from surrogate.llm.outcomes import LETTERS, outcome_of

INPUT_TOKENS = 100
OUTPUT_TOKENS = 10
SHUTDOWN_POLL_S = 0.02
PROPOSALS = 3


@contextmanager
def serving(answer):
    """Serve `answer` on a free port, and yield the base URL.

    `answer` is given each request's JSON, with the extra keys `authorization` and `head` (the path and all
    headers). It returns the reply's text, or the probability of each first token as a dictionary, or an HTTP
    status and an error message as a tuple.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request["authorization"] = self.headers["Authorization"]
            request["head"] = f"{self.path} {self.headers}"
            status, body = _response(answer(request), self.path)
            with suppress(OSError):  # The client may have given up.
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Retry-After", "0.01")
                self.end_headers()
                self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[SHUTDOWN_POLL_S], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


def _response(reply, path):
    """Return the HTTP status and body of a reply. The request's path tells which protocol is spoken."""
    if isinstance(reply, tuple):
        status, message = reply
        return status, {"error": {"message": message}}
    if path.endswith("/messages"):
        return 200, _anthropic_body(reply)
    if "generateContent" in path:
        return 200, _gemini_body(reply)
    return 200, _openai_body(reply)


def _anthropic_body(text):
    return {
        "role": "assistant",
        "model": "x",
        "content": [{"type": "text", "text": text}],
        "stop_reason": "end_turn",
        "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS},
    }


def _gemini_body(text):
    return {
        "candidates": [{"content": {"role": "model", "parts": [{"text": text}]}, "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": INPUT_TOKENS,
            "candidatesTokenCount": OUTPUT_TOKENS,
            "totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS,
        },
    }


def _openai_body(reply):
    if isinstance(reply, dict):
        tokens = [{"token": token, "logprob": math.log(chance)} for token, chance in reply.items()]
        text = tokens[0]["token"]
        logprobs = {"content": [tokens[0] | {"top_logprobs": tokens}]}
    else:
        text = reply
        logprobs = None
    message = {"role": "assistant", "content": text}
    return {
        "id": "1",
        "object": "chat.completion",
        "created": 0,
        "model": "scripted",
        "choices": [{"index": 0, "message": message, "logprobs": logprobs, "finish_reason": "stop"}],
        "usage": {
            "prompt_tokens": INPUT_TOKENS,
            "completion_tokens": OUTPUT_TOKENS,
            "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        },
    }


def scripted(kind, table):
    """Return an `answer` for `serving`, for a search that replays the CSV file `table`.

    A "knowing" model reads its answers from the table. A "useless" one is sure of random answers.
    """
    names, times_us = _read_times(table)

    def propose(generator):
        if kind == "knowing":
            ranking = sorted(times_us, key=times_us.get)
        else:
            ranking = sorted(times_us, key=lambda _: generator.random())
        configs = [dict(zip(names, values, strict=True)) for values in ranking[:PROPOSALS]]
        return json.dumps({"configs": configs})

    def answer(request):
        prompt = request["messages"][-1]["content"]
        generator = random.Random(prompt)
        if "The leader is" in prompt:
            return propose(generator)
        comparison = compared_values(prompt, names)
        if kind == "useless" or not comparison:
            return {generator.choice(LETTERS): 1.0}
        reference, candidate = comparison
        speedup = times_us[reference] / times_us[candidate] if candidate in times_us else None
        return {LETTERS[outcome_of(speedup)]: 1.0}

    return answer


def compared_values(prompt, names):
    """Return the values of the named parameters in a prompt's reference and in its candidate.

    Return None if the prompt does not compare two configurations.
    """
    comparison = re.search(r"Reference:(.*?);.*\nCandidate:(.*?);", prompt)
    if not comparison:
        return None

    def values_in(description):
        """Read settings that are spelled `name=value`. A later one wins."""
        spelled = dict(re.findall(r"(\w+)=(\w+)", description.lower()))
        return tuple(json.loads(spelled[name.removeprefix("num_").lower()]) for name in names)

    reference, changes = comparison.groups()
    return values_in(reference), values_in(f"{reference} {changes}")


def _read_times(table):
    """Return the parameters' names, and the time of each working row by the tuple of its values."""
    with open(table, newline="") as file:
        rows = list(csv.DictReader(file))
    names = [name for name in rows[0] if name not in ("status", "time_us") and not name.startswith("_")]
    times_us = {}
    for row in rows:
        if row.get("status", "ok") == "ok":
            values = tuple(json.loads(row[name].lower()) for name in names)
            times_us[values] = float(row["time_us"])
    return names, times_us
