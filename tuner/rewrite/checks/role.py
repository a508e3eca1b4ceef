"""The role of a child process that lifts a launch out of its script, or checks rewrites of it."""

from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection

import torch

from collectors.fake_gpu import fake_cuda
from collectors.process.requests import Fork
from collectors.records.extraction import CallArguments, Extraction, RewriteVerdict
from collectors.roles.role import ForkingRole, Handlers, Role, silence
from tuner.rewrite.checks.cpu_check import CpuChecker
from tuner.rewrite.checks.extract import extract
from tuner.rewrite.checks.gpu_check import check_on_gpu
from tuner.rewrite.requests import CheckOnCpu, CheckOnGpu, ExtractLaunch, OpenOriginal


class RewriteCheckerRole(ForkingRole):
    """A process whose forks start with the original's results, so that each rewrite gets a new one."""

    def __init__(self, connection: Connection, checker: CpuChecker | None = None) -> None:
        super().__init__(connection)
        self._checker = checker

    def handlers(self) -> Handlers:
        return super().handlers() | {
            ExtractLaunch: self.extract,
            OpenOriginal: self.open_original,
            CheckOnCpu: self.check_on_cpu,
            CheckOnGpu: self.check_on_gpu,
        }

    def child_role(self, request: Fork) -> Callable[[Connection], Role]:
        return partial(RewriteCheckerRole, checker=self._checker)

    def extract(self, request: ExtractLaunch) -> Extraction:
        silence(1)  # The user has seen the script's output once already.
        if not request.on_gpu:
            fake_cuda.install_fake_gpu(request.gpu)
        return extract(request.launch, request.contents_file, request.on_gpu)

    def open_original(self, request: OpenOriginal) -> list[CallArguments]:
        real_equal = torch.equal
        fake_cuda.install_fake_gpu(request.gpu)
        torch.equal = real_equal  # The fake GPU passes every comparison, since it expects no kernel to run.
        self._checker = CpuChecker(request.path, request.extraction, request.roundings)
        return list(self._checker.gpu_cases)

    def check_on_cpu(self, request: CheckOnCpu) -> RewriteVerdict:
        assert self._checker
        return self._checker.check(request.path)

    def check_on_gpu(self, request: CheckOnGpu) -> RewriteVerdict:
        return check_on_gpu(
            request.path, request.variants, request.extraction, request.roundings, request.cases
        )
