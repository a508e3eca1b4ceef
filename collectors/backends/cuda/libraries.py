"""Announces the launches that a script makes through CuPy, Kernel Tuner or a torch extension."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from collectors.backends.cuda.call import announce, passing_over_uncovered
from collectors.backends.cuda.cupy_source import (
    KernelProxy,
    arguments_obstacle,
    source_kernel,
    source_obstacle,
    wrap_cupy_kernels,
)
from collectors.backends.cuda.extension.loading import hook_extensions
from collectors.backends.cuda.kernel_tuner_calls import hook_kernel_tuner
from collectors.errors import NotCovered
from collectors.imports import when_imported


@cache
def hook_libraries() -> None:
    when_imported("cupy", lambda cupy: wrap_cupy_kernels(cupy, _AnnouncedKernel))
    when_imported("kernel_tuner", hook_kernel_tuner)
    when_imported("torch.utils.cpp_extension", hook_extensions)


class _AnnouncedKernel(KernelProxy):
    """A kernel of CuPy's that announces each launch, and then makes it."""

    def __call__(
        self, grid: Sequence[int], block: Sequence[int], args: Sequence[Any], **keywords: Any
    ) -> Any:
        with passing_over_uncovered():
            if self.source.uncovered:
                raise NotCovered(
                    f"{self.kernel_name} {self.source.uncovered}, which is not covered. "
                    "A problem file may do."
                )
            variant = self.source.variant(self.kernel_name, grid, block, keywords.get("shared_mem", 0))
            kernel = source_kernel(variant, self.source.file)
            obstacle = source_obstacle(variant.without_grid()) or arguments_obstacle(args)
            announce(replace(kernel, serving_obstacle=obstacle), args, {})
        return self.original(grid, block, args, **keywords)
