"""Keeps the distinct calls of host functions: those that use `tuner.param`, and those that we have marked."""

import os
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from types import FrameType
from typing import Any

from collectors.backends.host.builder import on_cpu
from collectors.backends.host.call import HostCall
from collectors.backends.triton.call_sizes import sizes_of
from collectors.blame import our_code
from collectors.errors import InputError
from collectors.records.config import Setting
from collectors.records.launch import ALL_KEPT, Launch
from collectors.records.launch_details import HostDetails
from collectors.records.script import Script
from collectors.runtime.arguments import plain, shapes_of, tensors_in
from collectors.runtime.identify import family_of, key_of
from collectors.runtime.outlines import outline_of
from collectors.runtime.torch_api import is_deterministic, without_modes


class HostRecorder:
    """A listener for `tuner.param`. It notes each call's parameters, and gives the default."""

    script: Script

    def __init__(self, counts: Counter[str]) -> None:
        self.calls: dict[str, HostCall] = {}
        self.launches: dict[str, Launch] = {}
        self._counts = counts
        self._frame: tuple[int, int] | None = None
        self._digest, self._asked = "", set[str]()

    @our_code
    def __call__(self, frame: FrameType, name: str, values: Iterable[Setting], default: Any) -> Any:
        choices = {*values, default}
        marked = choices == {None}
        if not marked and (len(set(map(type, choices))) > 1 or not plain({name: default})):
            raise InputError(
                f"the values of `tuner.param({name!r})` must be numbers, flags or words, of one kind."
            )
        if _identity(frame) != self._frame or name in self._asked:
            with without_modes():
                self._frame, self._digest, self._asked = _identity(frame), self._note(frame, marked), set()
        self._asked.add(name)
        if not marked:
            launch = self.launches[self._digest]
            self.launches[self._digest] = replace(
                launch,
                constants={**launch.constants, name: default},
                choices={**launch.choices, name: tuple(sorted(choices))},
            )
        return default

    def note_launch(self, call_digest: str) -> bool:
        """Whether the launch in progress is inside the host function that was last seen."""
        frame: FrameType | None = sys._getframe() if self._digest else None
        while frame and _identity(frame) != self._frame:
            frame = frame.f_back
        if frame and call_digest not in (host := self.launches[self._digest]).details.inner:
            self.launches[self._digest] = host.with_details(inner=(*host.details.inner, call_digest))
        return bool(frame)

    def _note(self, frame: FrameType, marked: bool) -> str:
        """The call's digest. Empty if it is marked and cannot be repeated, or is one of too many."""
        call, code = HostCall.of(frame), frame.f_code
        place = os.path.basename(code.co_filename), code.co_qualname
        marks = next((own for own in self.script.marked if (own.file_name, own.function) == place), None)
        if marked and not (marks and call.is_self_contained):
            return ""
        if (key := key_of(call)).digest not in self.calls:
            if marked and sum(known.kernel == call.name for known in self.launches.values()) >= ALL_KEPT:
                return ""
            self.calls[key.digest] = on_cpu(call)
            self.launches[key.digest] = Launch(
                script=self.script,
                key=key,
                kernel=call.name,
                tensors=shapes_of(tensors_in(*call.arguments.values())),
                scalars=", ".join(f"{name}={value}" for name, value in plain(call.arguments).items()),
                deterministic=is_deterministic(),
                outline=outline_of(call),
                source=f"{code.co_filename}:{code.co_firstlineno}",
                details=HostDetails(marked=marks),
                family=family_of(call, key),
                sizes=sizes_of(call),
            )
        self._counts[key.digest] += 1
        return key.digest


def _identity(frame: FrameType) -> tuple[int, int]:
    """Holding the frame itself would keep its tensors alive."""
    return id(frame), id(frame.f_code)
