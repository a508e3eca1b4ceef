"""Keeps a candidate from being measured or picked until it is shown to be the script's own computation.

Agreeing on the captured data is not enough, since users tune on dummy data and serve real data. So the
compiler's processes compare the candidate with a trusted configuration on the CPU, on inputs chosen to tell
them apart. A configuration is trusted if the script lists it, or if the user vouches for its values.

Only two differences need evidence: another tiling, which is the constants without the compiler options, and
deeper prefetching. The verdict is that the two are the same, that they differ, or that the CPU cannot tell.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from collectors.compile.compiler import Compiler, EvidenceQuestion
from collectors.records.config import Config, Setting
from collectors.records.launch import Launch
from perfmodel.equivalence.evidence import SAME, Evidence, Hazard, Verdict, different
from perfmodel.equivalence.inputs import Challenge
from tuner.space.space import Space, tiling_of
from tuner.space.trusted import nearest_listed, prefetches_more


@dataclass(frozen=True)
class Limit:
    """A value of one constant that is wrong by itself, and so is every value beyond it."""

    name: str
    wrong_value: int
    trusted_value: int
    reason: str

    def excludes(self, value: Setting) -> bool:
        """Return whether a value is the wrong one, or lies still farther from the trusted one."""
        if self.wrong_value > self.trusted_value:
            return int(value) >= self.wrong_value
        return int(value) <= self.wrong_value


class Vetting:
    """The gatherer of evidence on one launch's candidates. It learns limits from those that fail."""

    def __init__(self, launch: Launch, space: Space, compiler: Compiler, may_prefetch: bool) -> None:
        """`may_prefetch` says whether more pipeline stages could move any load of this kernel."""
        self._launch = launch
        self._space = space
        self._compiler = compiler
        self._may_prefetch = may_prefetch
        self.limits: list[Limit] = []

    def evidence(self, configs: Sequence[Config], ahead: Sequence[Config] = ()) -> list[Evidence]:
        """Return the evidence on each configuration. Spare cores start on `ahead`."""
        questions = [self._question(config) for config in configs]
        asked = [question for question in questions if question]
        asked_ahead = [question for question in map(self._question, ahead) if question]
        answers = iter(self._compiler.evidence(asked, asked_ahead))
        return [
            self._interpret(config, question, next(answers)) if question else SAME
            for config, question in zip(configs, questions, strict=True)
        ]

    def exceeded_limit(self, config: Config) -> Limit | None:
        """Return a limit that rules a configuration out, if any has been learnt."""
        return next((limit for limit in self.limits if limit.excludes(config[limit.name])), None)

    def challenge(self, config: Config, evidence: Evidence) -> Challenge | None:
        """Return what a GPU is to check a finalist on, or None if the script or the user vouches for it."""
        if config == self._trusted(config):
            return None
        challenge = self._compiler.challenge(self._launch)
        if evidence.verdict == Verdict.SAME:  # The CPU has been through the made-up inputs already.
            return replace(challenge, inputs=())
        return challenge

    def _trusted(self, config: Config) -> Config:
        """Return the script's nearest configuration, with the values in `config` that are vouched for."""
        vouched = {name: value for name, value in config.items() if name in self._space.vouched}
        if vouched == config:
            return config
        return {**nearest_listed(self._launch, config), **vouched}

    def _question(self, config: Config) -> EvidenceQuestion | None:
        """Return the comparison that a configuration needs, or None if it needs no evidence."""
        tiling = tiling_of(config)
        trusted_tiling = tiling_of(self._trusted(config))
        if tiling == trusted_tiling and not self._prefetches_more(config):
            return None
        return EvidenceQuestion(self._launch, tiling, against=trusted_tiling)

    def _prefetches_more(self, config: Config) -> bool:
        if "num_stages" in self._space.vouched or not self._may_prefetch:
            return False
        return prefetches_more(self._launch, config, self._trusted(config))

    def _interpret(self, config: Config, question: EvidenceQuestion, answer: Evidence) -> Evidence:
        """Turn the answer about a tiling into the evidence on one configuration with that tiling."""
        if answer.verdict == Verdict.DIFFERENT:
            self._learn_limits(question)
            return answer
        if answer.prefetch_hazard and self._prefetches_more(config):
            return different(answer.prefetch_hazard, Hazard.SCHEDULE)
        if question.tiling == question.against:  # Only the prefetching was in question.
            return SAME
        return answer

    def _learn_limits(self, failed: EvidenceQuestion) -> None:
        """Try each changed constant by itself. One that fails on other data rules out values beyond it."""
        suspects = self._suspects(failed)
        questions = [
            replace(failed, tiling={**failed.against, suspect.name: suspect.wrong_value})
            for suspect in suspects
        ]
        for suspect, evidence in zip(suspects, self._compiler.evidence(questions), strict=True):
            # A value that changes the answer on all data says nothing about the values beyond it.
            is_limit = evidence.verdict == Verdict.DIFFERENT and evidence.hazard != Hazard.ANSWER
            is_known = any(
                limit.name == suspect.name and limit.excludes(suspect.wrong_value) for limit in self.limits
            )
            if is_limit and not is_known:
                reason = f"{suspect.name}={suspect.wrong_value} {evidence.detail}"
                self.limits.append(replace(suspect, reason=reason))

    def _suspects(self, failed: EvidenceQuestion) -> list[Limit]:
        """Return a possible limit for each integer that a failed tiling changes, with no reason yet."""
        suspects = []
        for name, value in failed.tiling.items():
            trusted_value = failed.against[name]
            is_declared_by_user = name in self._launch.user_choices
            if type(value) is not int or type(trusted_value) is not int or is_declared_by_user:
                continue
            if value != trusted_value:
                suspects.append(Limit(name, wrong_value=value, trusted_value=trusted_value, reason=""))
        return suspects
