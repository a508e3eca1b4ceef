"""The form of the messages between a command and its child processes.

A request is a frozen dataclass that names the type of its reply. It travels as JSON, under its class's name.
The reply travels as `["ok", value]`, or as an error's name and arguments: see `collectors.errors.answered`.
"""

import json
from typing import Any, Generic, TypeVar, get_args

from msgspec import convert

from collectors.errors import result_of
from collectors.io.json_text import to_json

Reply = TypeVar("Reply")


class Request(Generic[Reply]):
    """The base of all requests. `class Reap(Request[int])` is answered with an `int`."""

    @classmethod
    def reply_type(cls) -> Any:
        [reply_type] = get_args(cls.__orig_bases__[0])  # type: ignore[attr-defined]
        return reply_type


def encode_request(request: Request[Any]) -> bytes:
    return to_json([type(request).__name__, request]).encode()


def decode_reply(request: Request[Reply], message: bytes) -> Reply:
    """Return the reply to a request as its record, or raise the error that the child met."""
    reply: Reply = convert(result_of(json.loads(message)), request.reply_type())
    return reply
