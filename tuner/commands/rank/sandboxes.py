"""Gives each script of `tuner suite` a sandbox of its own, since a language model may have written it.

A sandboxed script can write only to its scratch folder, which is also its home and holds its compile caches.
No two scripts share one, so a solution cannot read what another left, or plant a binary for another to run.

A fork server is a process that has imported torch, and from which the processes that run scripts are forked.
Each sandbox has its own. Those are forked in turn from one that runs no script, so a sandbox costs a fork and
not an import. Only bubblewrap, which must start the process itself, pays for the import each time.
"""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from collectors.isolation.policy import SandboxPolicy, keyless_environment
from collectors.process.isolated_server import Mechanism, isolated_server
from collectors.process.worker import ForkServer, forking_from
from collectors.worker_pool import WorkerPool


class Sandboxes:
    """A maker of sandboxes, which differ only in their scratch folders."""

    def __init__(self, policy: SandboxPolicy, mechanism: Mechanism) -> None:
        """Keep the policy, inside whose `scratch` each sandbox gets a folder. None may open the whole."""
        self._policy = policy
        self._mechanism = mechanism
        self._scratch_folders: dict[str, Path] = {}
        self._folder_numbers = itertools.count()

    def workers_for(self, script: str) -> WorkerPool:
        """Start processes in a script's sandbox, to be ended by a `with` block.

        A script gets the same folder each time, so its measurement reuses what its forecast compiled.
        """
        new_folder = Path(self._policy.scratch, str(next(self._folder_numbers)))
        scratch = self._scratch_folders.setdefault(script, new_folder)
        policy = replace(self._policy, scratch=str(scratch))
        return WorkerPool(fork_server=isolated_server(policy, self._mechanism))


@contextmanager
def open_sandboxes(readable: Iterable[Path], mechanism: Mechanism) -> Iterator[Sandboxes]:
    """Lend sandboxes that may read these of the user's files, and afterwards delete their folders."""
    with TemporaryDirectory() as all_scratch, forking_from(ForkServer(keyless_environment())):
        yield Sandboxes(SandboxPolicy.of(Path(all_scratch), readable), mechanism)
