"""The interface through which a search measures configurations, without knowing where the times come from.

A device serves one *launch*: one call of a kernel in the user's script, with its arguments. A *configuration*
gives a value to each tunable parameter, and the *baseline* is the script's own configuration. A search
measures many configurations, confirms the few best (the *finalists*), and then compares those again.

| implementation | module | measures on |
|---|---|---|
| `LocalGpu` | `gpu` | a GPU of this machine, in a child process |
| `InProcessGpu` | `in_process` | the GPU of a running program, in that program's process |
| `RemoteDevice` | `cluster` | a worker of a Ray cluster |
| `Replay` | `replay` | a table of recorded times |
| `DeviceGroup` | `group` | several of the others at once |

tests/collectors/test_devices.py holds implementations to the contract below.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from collectors.errors import RunError
from collectors.records.config import Config
from collectors.records.outcomes import Measurement
from perfmodel.equivalence.inputs import Challenge


class DeviceLost(RunError):
    """The machine or the worker went away. That says nothing about the configuration."""


class Device(ABC):
    """A source of checked measurements for the configurations of one launch. Only `measure` is required.

    - A configuration's failure is a result with a status and no time, and the device goes on working.
    - Any method may raise Uncheckable (no output of this launch can be checked), DeviceLost, or another
      RunError. The search cannot go on with this device then.
    - One thread uses a device at a time.
    - A device may be closed more than once, and opens again if it is used after that.
    """

    needs_binary = True
    """Whether a configuration must compile on this machine before the search sends it to the device."""

    width = 1
    """How many configurations the device can measure at once."""

    @abstractmethod
    def measure(self, config: Config) -> Measurement:
        """Check a configuration's output against the baseline's, and then time it."""

    def measure_all(self, configs: Sequence[Config]) -> Iterator[Measurement]:
        """Measure several configurations, `width` at a time, and yield the results in the order given."""
        return map(self.measure, configs)

    def confirm(self, config: Config, challenge: Challenge | None = None) -> Measurement:
        """Check a finalist many times over, to catch races, and on the made-up inputs of a `challenge`.

        The result has no time. By default the finalist passes, and counts as giving the baseline's bits.
        That suits only a device that runs nothing, such as a table, whose winners are never served.
        """
        return Measurement(same_bits=True)

    def compare(self, configs: Sequence[Config]) -> list[list[Measurement]] | None:
        """Time working configurations again, in rounds, so that a drifting clock affects all alike.

        Return one list for each configuration, with its result in each round. Return None if timing again
        would add nothing.
        """
        return None

    def release(self) -> None:
        """Free the launch's tensors. Unlike `close`, this may keep a worker process for the next launch."""
        self.close()

    def close(self) -> None:  # noqa: B027
        """Let go of the hardware."""
