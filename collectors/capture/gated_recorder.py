"""The capture for `tuner check`, which must know whether a script made all its launches.

Kernels do not run on the fake GPU, so an assertion that fails after a launch is taken for a check of values,
and is harmless.
"""

from collections.abc import Iterator

from collectors.capture.pytest_watch import PytestWatch
from collectors.capture.recorder import Recorder
from collectors.capture.script import ScriptFailed
from collectors.records.completeness import Completeness, Interruption
from collectors.records.script import Script


class GatedRecorder(Recorder):
    """A recorder of one script, which also notes what interrupted the script or its tests."""

    _watch: PytestWatch
    _script_failure: ScriptFailed | None = None

    def completeness(self) -> Completeness:
        interruptions = list(self._watch.interruptions)
        failure = self._script_failure
        if failure and not isinstance(failure.__cause__, AssertionError):
            interruptions.append(Interruption(str(failure)))
        return Completeness(tuple(interruptions), self._watch.tests_by_call)

    def count_kernel_call(self, call_digest: str) -> bool:
        self._watch.note_launch(call_digest)
        return super().count_kernel_call(call_digest)

    def _run(self, script: Script) -> ScriptFailed | None:
        # Tests end by themselves, however long they go without a new launch.
        self._watch = PytestWatch(on_session=lambda: self._stopper.dismiss())
        failure = super()._run(script)
        self._script_failure = None if self._watch.explains_exit else failure
        return self._script_failure

    def _refuse_if_empty(self, script: Script, failure: ScriptFailed | None) -> None:
        if not self._watch.interruptions:  # Those say more than that nothing was launched.
            super()._refuse_if_empty(script, failure)

    def _warnings_about(self, failure: ScriptFailed | None) -> Iterator[str]:
        yield from super()._warnings_about(failure)
        if count := self._watch.harmless_failures:
            yield (
                f"{count} of the tests stopped at an assertion after a launch, as kernels do not run here. "
                "Any later launch in such a test is not checked."
            )
