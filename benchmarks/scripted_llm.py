"""Stands in for `tuner` in a replay, with a scripted language model on loopback. It tests the mechanism only.

Usage: score.py search --tuner "python benchmarks/scripted_llm.py useless|knowing"

The useless one is sure of random answers. The knowing one reads them from the replay's table.
"""

import csv
import json
import math
import random
import re
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from surrogate.llm.outcomes import LETTERS, outcome_of


@contextmanager
def serving(answer):
    """Yields a URL. `answer` takes a request and gives a text, probabilities, or a status and a message."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            given = answer(
                request
                | {"authorization": self.headers["Authorization"], "head": f"{self.path} {self.headers}"}
            )
            status, body = (
                (given[0], {"error": {"message": given[1]}})
                if type(given) is tuple
                else (200, _body(given, self.path))
            )
            with suppress(OSError):  # The client may have given up.
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Retry-After", "0.01")
                self.end_headers()
                self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


def _body(given, path):
    if path.endswith("/messages"):
        content, usage = [{"type": "text", "text": given}], {"input_tokens": 100, "output_tokens": 10}
        return {
            "role": "assistant",
            "model": "x",
            "content": content,
            "stop_reason": "end_turn",
            "usage": usage,
        }
    if "generateContent" in path:
        candidate = {"content": {"role": "model", "parts": [{"text": given}]}, "finishReason": "STOP"}
        usage = {"promptTokenCount": 100, "candidatesTokenCount": 10, "totalTokenCount": 110}
        return {"candidates": [candidate], "usageMetadata": usage}
    text, logprobs = given, None
    if isinstance(given, dict):
        tokens = [{"token": token, "logprob": math.log(share)} for token, share in given.items()]
        text, logprobs = tokens[0]["token"], {"content": [tokens[0] | {"top_logprobs": tokens}]}
    message = {"role": "assistant", "content": text}
    return {
        **{"id": "1", "object": "chat.completion", "created": 0, "model": "scripted"},
        "choices": [{"index": 0, "message": message, "logprobs": logprobs, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110},
    }


def scripted(kind, table):
    with open(table, newline="") as file:
        rows = list(csv.DictReader(file))
    names = [name for name in rows[0] if name not in ("status", "time_us") and name[0] != "_"]
    times_us = {
        tuple(json.loads(row[name].lower()) for name in names): float(row["time_us"])
        for row in rows
        if row.get("status", "ok") == "ok"
    }

    def time_us(*descriptions):
        spelled = dict(re.findall(r"(\w+)=(\w+)", " ".join(descriptions).lower()))
        return times_us.get(tuple(json.loads(spelled[name.removeprefix("num_").lower()]) for name in names))

    def answer(request):
        prompt = request["messages"][-1]["content"]
        chance = random.Random(prompt)
        if "The leader is" in prompt:
            ranking = sorted(times_us, key=times_us.get if kind == "knowing" else lambda _: chance.random())
            return json.dumps({"configs": [dict(zip(names, row, strict=True)) for row in ranking[:3]]})
        if kind == "useless" or not (found := re.search(r"Reference:(.*?);.*\nCandidate:(.*?);", prompt)):
            return {chance.choice(LETTERS): 1.0}
        candidate_us = time_us(*found.groups())
        return {LETTERS[outcome_of(candidate_us and time_us(found[1]) / candidate_us)]: 1.0}

    return answer


if __name__ == "__main__":
    kind, verb, *words = sys.argv[1:]
    with serving(scripted(kind, words[words.index("--replay") + 1])) as url:
        command = [sys.executable, "-P", "-m", "tuner", verb, "--llm", kind, "--llm-base", url, *words]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    print(done.stdout)
    sys.exit(done.returncode)
