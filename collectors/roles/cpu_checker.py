"""The role of a CPU checker: a short-lived child that checks one whole implementation on a fake GPU."""

from multiprocessing.connection import Connection

from collectors.process.requests import CheckOnCpu
from collectors.records.outcomes import CpuVerdict
from collectors.reference.on_cpu import check_on_cpu
from collectors.roles.role import Handlers, Role, silence


class CpuCheckerRole(Role):
    """Answers one `CheckOnCpu`."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        silence(1)  # The user sees the script's output when it is forecast.
        silence(2)

    def handlers(self) -> Handlers:
        return {CheckOnCpu: self.check}

    def check(self, request: CheckOnCpu) -> CpuVerdict:
        return check_on_cpu(request.candidate, request.reference, request.gpu)
