"""A call of a host function, kept on the CPU. A configuration is judged by the launches that it leads to."""

from dataclasses import dataclass

from collectors.backends.backend import Recording
from collectors.backends.examiner import Examiner
from collectors.backends.host.call import HostCall
from collectors.backends.host.evidence import host_challenge, host_evidence
from collectors.backends.host.on_cpu import launches_of
from collectors.records.config import Config
from collectors.records.launch import Launch
from collectors.records.outcomes import Analysis, Build, HostStep, Status
from collectors.runtime.failures import CandidateFailed
from hardware_specs import GpuSpec
from perfmodel.equivalence.evidence import Evidence
from perfmodel.equivalence.inputs import Challenge
from perfmodel.equivalence.summation import Summation

TELLTALE_OPTIONS = {"num_warps": 2, "num_stages": 7}
"""Unusual values, which show in a launch's options if the function passes on what it is given."""


@dataclass(frozen=True)
class HostRecording(Recording):
    """The recording of one distinct call of a host function."""

    launch: Launch
    call: HostCall
    """The call, with copies of its tensors on the CPU."""

    runs_torch_operators = True

    def analyse(self, tiling: Config) -> Analysis:
        """Analyse each of the function's launches. One that cannot run without a GPU gets no forecast.

        One analysis serves all compiler options, so each step keeps only the options that the function fixes.
        """
        try:
            recordings, _, outcome = launches_of(self.call, {**TELLTALE_OPTIONS, **tiling})
        except CandidateFailed as failure:
            return Analysis(detail=f"it does not run on the CPU ({failure})")
        if not recordings:
            return Analysis(detail="it launches no kernel")
        passed_on = {(name, value) for name, value in TELLTALE_OPTIONS.items() if name in outcome.asked}
        steps = []
        for recording in recordings:
            analysis = recording.analyse({})
            if not analysis.workload:
                return analysis
            fixed_options = dict(recording.launch.options.items() - passed_on)
            steps.append(HostStep(analysis.workload, fixed_options))
        first, *further = steps
        return Analysis(
            workload=first.workload, options=first.options, further=tuple(further), returned=outcome.outline
        )

    def build(self, config: Config, gpu: GpuSpec) -> Build:
        """Compile each launch. Return the first refusal, or else the facts of the first launch."""
        try:
            recordings = launches_of(self.call, config).recordings
            builds = [recording.build({}, gpu) for recording in recordings]
        except CandidateFailed:  # The function does not run on the CPU, so the GPU will tell.
            return Build()
        for build in builds:
            if build.status != Status.OK:
                return build
        # Torch may sum a buffer of partial results, so its size bears on the order of additions.
        sizes_bytes = [buffer.size_bytes for recording in recordings for buffer in recording.buffers.values()]
        summation = Summation(other=repr(([build.summation for build in builds], sizes_bytes)))
        return Build(facts=builds[0].facts if builds else None, summation=summation)

    def evidence(self, examiner: Examiner, tiling: Config, against: Config) -> Evidence:
        declared = bool(self.launch.user_choices)
        return host_evidence(examiner, self.launch.call_digest, self.call, tiling, against, declared)

    def challenge(self, examiner: Examiner) -> Challenge:
        return host_challenge(examiner, self.launch.call_digest, self.call)
