"""Where times come from."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from collectors.errors import RunError
from collectors.records.config import Config
from collectors.records.outcomes import Measurement
from perfmodel.equivalence.inputs import Challenge


class DeviceLost(RunError):
    """The machine or the worker went away. That says nothing about the configuration."""


class Device(ABC):
    """Runs the configurations of one launch. A configuration's failure is a result, never an exception.

    Any method may raise Uncheckable, DeviceLost or another RunError. One thread uses a device at a time.
    """

    needs_binary = True
    """Whether a refusal by the local compiler settles the matter. A recording knows better."""

    width = 1
    """How many configurations it can measure at once."""

    @abstractmethod
    def measure(self, config: Config) -> Measurement:
        """Check a configuration's output against the script's own, then time it."""

    def measure_all(self, configs: Sequence[Config]) -> Iterator[Measurement]:
        """Measure several, at once if it can, and yield the results in the order given."""
        return map(self.measure, configs)

    def confirm(self, config: Config, challenge: Challenge | None = None) -> Measurement:
        """Check a finalist many times over, to catch races, and on the made-up inputs of a `challenge`.

        The result has no time.
        """
        return Measurement(same_bits=True)

    def compare(self, configs: Sequence[Config]) -> list[list[Measurement]] | None:
        """Time working configurations in turn: a result for each round, or None if that adds nothing."""
        return None

    def release(self) -> None:
        """Like `close`, but what would make the next launch open sooner may be kept."""
        self.close()

    def close(self) -> None:  # noqa: B027
        """Let go of the hardware."""
