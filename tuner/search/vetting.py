"""Keeps a candidate from being measured or picked until it is shown to be the script's own computation."""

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
        above = self.wrong_value > self.trusted_value
        return int(value) >= self.wrong_value if above else int(value) <= self.wrong_value


class Vetting:
    """Gathers the evidence on the candidates of one launch, and learns limits from those that fail."""

    def __init__(self, launch: Launch, space: Space, compiler: Compiler, has_products: bool) -> None:
        self._launch = launch
        self._space = space
        self._compiler = compiler
        self._has_products = has_products
        self.limits: list[Limit] = []

    def evidence(self, configs: Sequence[Config], ahead: Sequence[Config] = ()) -> list[Evidence]:
        """Return the evidence on each configuration. Spare cores start on `ahead`."""
        questions = list(map(self._question, configs))
        asked = [question for question in questions if question]
        later = [question for question in map(self._question, ahead) if question]
        answers = iter(self._compiler.evidence(asked, later))
        return [
            self._weighed(config, question, next(answers)) if question else SAME
            for config, question in zip(configs, questions, strict=True)
        ]

    def exceeded_limit(self, config: Config) -> Limit | None:
        return next((limit for limit in self.limits if limit.excludes(config[limit.name])), None)

    def challenge(self, config: Config, evidence: Evidence) -> Challenge | None:
        """Return what a GPU is to check a finalist on, or None if the script or the user vouches for it."""
        if config == self._trusted(config):
            return None
        if evidence.verdict == Verdict.SAME:
            return replace(self._compiler.challenge(self._launch), inputs=())
        return self._compiler.challenge(self._launch)

    def _trusted(self, config: Config) -> Config:
        vouched = {name: value for name, value in config.items() if name in self._space.vouched}
        return config if vouched == config else {**nearest_listed(self._launch, config), **vouched}

    def _question(self, config: Config) -> EvidenceQuestion | None:
        trusted = self._trusted(config)
        if tiling_of(config) == tiling_of(trusted) and not self._prefetches_more(config):
            return None
        return EvidenceQuestion(self._launch, tiling_of(config), tiling_of(trusted))

    def _prefetches_more(self, config: Config) -> bool:
        if "num_stages" in self._space.vouched or not self._has_products:
            return False
        return prefetches_more(self._launch, config, self._trusted(config))

    def _weighed(self, config: Config, question: EvidenceQuestion, evidence: Evidence) -> Evidence:
        if evidence.verdict == Verdict.DIFFERENT:
            self._learn_limits(question)
            return evidence
        if evidence.prefetch_hazard and self._prefetches_more(config):
            return different(evidence.prefetch_hazard, Hazard.SCHEDULE)
        return SAME if question.tiling == question.against else evidence

    def _learn_limits(self, question: EvidenceQuestion) -> None:
        """Try each changed constant by itself. One that fails on other data rules out values beyond it."""
        changes = [
            (name, value, trusted)
            for name, value in question.tiling.items()
            if type(value) is int and type(trusted := question.against[name]) is int and value != trusted
            if name not in self._launch.choices or self._launch.details.marked
        ]
        alone = [replace(question, tiling={**question.against, name: value}) for name, value, _ in changes]
        for (name, value, trusted), evidence in zip(changes, self._compiler.evidence(alone), strict=True):
            known = any(limit.name == name and limit.excludes(value) for limit in self.limits)
            if evidence.verdict == Verdict.DIFFERENT and evidence.hazard != Hazard.ANSWER and not known:
                self.limits.append(Limit(name, value, trusted, f"{name}={value} {evidence.detail}"))
