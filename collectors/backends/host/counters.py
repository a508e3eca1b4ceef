"""Finds the counters of a host function: integer arguments, like an optimiser's step, that are mere data.

A counter goes only into arithmetic, and from there only into arguments of kernels that steer nothing. So the
function makes the same launches whatever its value, and one winner is right for every value.
"""

from collections.abc import Sequence

from collectors.backends.backend import Recording
from collectors.backends.host.recording import HostRecording
from collectors.source.argument_flow import KernelArgument, kernel_arguments_fed_by


def counters_of(host: HostRecording, kernels: Sequence[Recording]) -> tuple[str, ...]:
    """Return the names of a call's counters. `kernels` are the launches that the call has made."""
    code = host.call.function.__code__
    counters = []
    for name in host.launch.key.integers.keys() & host.launch.sizes.keys():
        fed = kernel_arguments_fed_by(code.co_filename, code.co_qualname, name)
        if fed is not None and all(_is_data(argument, kernels) for argument in fed):
            counters.append(name)
    return tuple(sorted(counters))


def _is_data(argument: KernelArgument, kernels: Sequence[Recording]) -> bool:
    """Return whether a kernel was seen to be launched, and an argument steers none of its launches."""
    launched = [kernel for kernel in kernels if kernel.launch.kernel == argument.kernel]
    for kernel in launched:
        names = dict(enumerate(kernel.launch.details.parameters))
        name = names.get(argument.place) if isinstance(argument.place, int) else argument.place
        if name not in kernel.data_arguments():
            return False
    return bool(launched)
