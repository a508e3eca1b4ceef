"""The requests that lift a launch out of its script, and check rewrites of it."""

import re
import resource
from pathlib import Path
from typing import Any

import torch

from collectors.fake_gpu import fake_cuda
from collectors.process.request_loop import RequestLoop, silence
from collectors.records.extraction import CallArguments, Extraction, RewriteVerdict
from collectors.records.launch import Launch
from hardware_specs import GpuSpec
from tuner.rewrite.checks.cpu_check import CpuChecker
from tuner.rewrite.checks.extract import extract
from tuner.rewrite.checks.gpu_check import check_on_gpu


class RewriteRequests(RequestLoop):
    _checker: CpuChecker

    def limit_memory(self, memory_bytes: int) -> None:
        """This process, and each that it forks, may allocate only so much more."""
        [used_kb] = re.findall(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())
        resource.setrlimit(resource.RLIMIT_DATA, (1024 * int(used_kb) + memory_bytes,) * 2)
        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.

    def extract(self, launch: Launch, gpu: GpuSpec, on_gpu: bool, contents_file: str) -> Extraction:
        silence(1)  # The user has seen the script's output once already.
        if not on_gpu:
            fake_cuda.install_fake_gpu(gpu)
        return extract(launch, contents_file, on_gpu)

    def open_original(
        self, path: str, extraction: Extraction, roundings: tuple[str, ...], gpu: GpuSpec
    ) -> Any:
        """Return the further shapes for the GPU."""
        equal = torch.equal
        fake_cuda.install_fake_gpu(gpu)
        torch.equal = equal  # The fake GPU passes every check, since it expects no kernel to run.
        self._checker = CpuChecker(path, extraction, roundings)
        return self._checker.gpu_cases

    def check_on_cpu(self, path: str) -> RewriteVerdict:
        return self._checker.check(path)

    def check_on_gpu(
        self,
        path: str,
        variants: list[str],
        extraction: Extraction,
        roundings: tuple[str, ...],
        cases: list[CallArguments],
    ) -> RewriteVerdict:
        return check_on_gpu(path, variants, extraction, roundings, cases)
