"""The role of a probe: a short-lived child that opens the GPU to answer one question."""

from collectors.capture.ranks import run_ranks_here
from collectors.measure.machine import describe_machine
from collectors.process.requests import CheckReference, DescribeMachine, RunMicrobenchmarks
from collectors.records.machine import Machine
from collectors.records.outcomes import Measurement
from collectors.reference.on_gpu import check_against_reference
from collectors.roles.role import Handlers, Role


class ProbeRole(Role):
    """Describes the machine, runs microbenchmarks, or checks one whole implementation."""

    def handlers(self) -> Handlers:
        return {
            DescribeMachine: self.describe_machine,
            RunMicrobenchmarks: self.run_microbenchmarks,
            CheckReference: self.check_reference,
        }

    def describe_machine(self, request: DescribeMachine) -> Machine:
        return describe_machine(request.probe_gpu)

    def run_microbenchmarks(self, request: RunMicrobenchmarks) -> dict[str, float]:
        from collectors.measure.microbenchmarks import measure_all  # Few commands need our own kernels.

        return measure_all(request.gpu)

    def check_reference(self, request: CheckReference) -> Measurement:
        run_ranks_here(on_gpu=True)
        return check_against_reference(request.candidate, request.reference)
