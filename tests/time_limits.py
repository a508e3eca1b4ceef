"""Lifts the product's limits on wall time, so that a test's outcome does not depend on the machine's load.

The product takes a slow child for a hung one, and a search that has waited long stops compiling. On a busy
machine, both would happen to healthy work. A test of one of these limits sets that limit itself.
"""

from unittest.mock import patch

NO_LIMIT_S = 3600.0
REPLACEMENTS = {
    "collectors.compile.parallel.ParallelCompiler.__init__.__defaults__": (NO_LIMIT_S,),
    "collectors.devices.gpu.COMPILE_TIMEOUT_S": NO_LIMIT_S,
    "collectors.devices.gpu.MIN_TIMEOUT_S": NO_LIMIT_S,
    "collectors.worker_pool.PATIENCE_S": NO_LIMIT_S,
    "tuner.commands.collect.scheduler.COMPILE_TIMEOUT_S": NO_LIMIT_S,
    "tuner.rewrite.sandbox.CHECK_TIMEOUT_S": NO_LIMIT_S,
    "tuner.rewrite.sandbox.HOST_TIMEOUT_S": NO_LIMIT_S,
    "tuner.tuning.program.profile.HANG_S": NO_LIMIT_S,
    "tuner.tuning.program.profile.SET_UP_LIMIT_S": NO_LIMIT_S,
    "tuner.search.strategy.Strategy.analysis_s": NO_LIMIT_S,
    "tuner.search.strategy.Strategy.runners_up_s": NO_LIMIT_S,
    "tuner.search.strategy.Strategy.impatience": lambda strategy, waiting_s: 1.0,
}


def lift():
    """Lift the limits in this process and its forks. Return the names that the product no longer has."""
    missing = []
    for name, replacement in REPLACEMENTS.items():
        try:
            patch(name, replacement).start()
        except (AttributeError, ImportError):
            missing.append(name)
    return missing
