"""The one place where the configurations of a launch get their forecasts.

A launch is one distinct call of a kernel, and a configuration is a value for each of its tuned parameters.
A forecast is a predicted time with an interval. Every command that needs forecasts makes a `Predictor`,
and mostly asks it for a `CandidatePool`: the configurations of one launch. Each is a `Candidate`, whose field
`estimate` holds its forecast, and whose `power_w` holds its forecast power if the method is `power`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from collectors.compile.compiler import Compiler
from collectors.records.config import Config
from collectors.records.launch import Launch
from hardware_specs import GpuSpec
from perfmodel.estimate import Case
from surrogate.model.forecast import Forecast
from surrogate.model.kernel_model import Model
from surrogate.model.storage import shipped_model
from tuner.search.pool import Candidate, CandidatePool, timing_of
from tuner.search.prediction import best_compiled
from tuner.space.space import Space, script_configs, space_of_rows


class PooledCandidate(NamedTuple):
    """A candidate together with its pool, which can compile and explain the candidate."""

    pool: CandidatePool
    candidate: Candidate


@dataclass(frozen=True)
class Predictor:
    """A forecaster of configurations for one GPU, with one model and one timing method.

    The contract:
    - Nothing runs on a GPU, and the GPU need not be present.
    - A configuration's forecast depends only on the launch, on the fields below, and on whether the
      configuration has been compiled. It does not depend on which method was called, nor on other calls.
    - A configuration that the compiler refuses is a result, not an error: its candidate has a `rejection`.
      A configuration that the model cannot follow has no forecast.
    - Each call makes a new pool. A predictor keeps no state, though its compiler remembers its answers.
    """

    compiler: Compiler
    """The compiler that holds the launches: that of the run of the script in which they were captured."""
    gpu: GpuSpec
    model: Model = field(default_factory=shipped_model)
    method: str = "cold"
    """The timing method (`cold`, `warm` or `graph`), or `power` to forecast energy."""

    @property
    def timing(self) -> str:
        """The timing method of the forecast times.

        Power is measured on a graph, so for `power` it is `graph`.
        """
        return timing_of(self.method)

    def forecast_cases(self, cases: Sequence[Case]) -> list[Forecast]:
        """Forecast workloads that are analysed already, each with its options, without making a pool."""
        return self.model.forecast(cases, self.gpu, self.timing)

    def pool(self, launch: Launch, space: Space, bitwise: bool = False) -> CandidatePool:
        """Return an empty pool, which forecasts each configuration of `space` that is offered to it.

        With `bitwise`, only a candidate whose outputs equal the script's bit for bit may win.
        """
        return CandidatePool(
            launch=launch,
            space=space,
            compiler=self.compiler,
            gpu=self.gpu,
            model=self.model,
            method=self.method,
            bitwise=bitwise,
        )

    def pool_of_rows(self, launch: Launch, configs: Sequence[Config]) -> CandidatePool:
        """Return a pool of just these configurations, as from the rows of a table.

        All name the same parameters.
        """
        pool = self.pool(launch, space_of_rows(configs, names=configs[0].keys()))
        pool.add(configs)
        return pool

    def pool_of_listed(self, launch: Launch, configs: Sequence[Config]) -> CandidatePool:
        """Return a pool of configurations that the script lists, which therefore count as correct."""
        pool = self.pool(launch, space_of_rows(configs, names=configs[0].keys()))
        pool.add_listed(configs)
        return pool

    def pool_of_script(self, launch: Launch, changes: Config | None = None) -> CandidatePool:
        """Return a pool of all the configurations that the script lists, with `changes` made to each.

        Changed configurations are no longer the script's, and so do not count as correct.
        """
        if changes:
            return self.pool_of_rows(launch, script_configs(launch, changes))
        return self.pool_of_listed(launch, script_configs(launch, {}))

    def expected_pick(self, launch: Launch, changes: Config | None = None) -> PooledCandidate:
        """Return the configuration that the script's autotuner is forecast to choose, compiled.

        If no configuration compiles, return the first, whose `rejection` says why.
        """
        pool = self.pool_of_script(launch, changes)
        best = best_compiled(pool, pool.candidates)
        return PooledCandidate(pool=pool, candidate=best or pool.candidates[0])
