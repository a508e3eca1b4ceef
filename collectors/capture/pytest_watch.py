"""Follows any run of pytest in this process, and sorts its failures into harmless ones and interruptions.

The fake GPU runs no kernel, so a test that asserts on values after a launch fails harmlessly, and is reported
as an expected failure. Any other failure is an interruption, which may have cost a launch.

pytest is the user's, and need not be installed, so this module does not import it.
"""

from collections.abc import Callable, Generator
from types import ModuleType
from typing import Any

from collectors.imports import when_imported
from collectors.records.completeness import Interruption
from collectors.runtime.failures import summarise

HARMLESS_REASON = "it checks values, and kernels do not run on the fake GPU"
_TESTS_FAILED = 1
"""pytest's exit status if it ran all its tests, and some failed."""


class PytestWatch:
    """A pytest plugin. The names of its `pytest_` methods and of their parameters are pytest's."""

    def __init__(self, on_session: Callable[[], None]) -> None:
        """Join every session that starts from now on, and call `on_session` at its start."""
        self.interruptions: list[Interruption] = []
        self.harmless_failures = 0
        self.tests_by_call: dict[str, str] = {}
        self.explains_exit = False
        """Whether pytest ended with an error only for failures that have been sorted here."""
        self._on_session = on_session
        self._test = ""
        self._test_has_launched = False
        self._launches = 0
        self._launching_fixtures: set[str] = set()
        self._failed_checks: tuple[type[BaseException], ...] = ()
        when_imported("pytest", self._join_sessions)

    def note_launch(self, call_digest: str) -> None:
        self._launches += 1
        self._test_has_launched = True
        self.tests_by_call.setdefault(call_digest, self._test)

    def _join_sessions(self, pytest: ModuleType) -> None:
        self._failed_checks = (AssertionError, pytest.fail.Exception)
        for method in (PytestWatch.pytest_fixture_setup, PytestWatch.pytest_runtest_makereport):
            pytest.hookimpl(hookwrapper=True)(method)
        initialise = pytest.PytestPluginManager.__init__

        def initialise_and_join(manager: Any) -> None:
            initialise(manager)
            manager.register(self)

        pytest.PytestPluginManager.__init__ = initialise_and_join

    def pytest_configure(self, config: Any) -> None:
        """Keep the tests in this process, since the launches of pytest-xdist's workers would go unseen."""
        self._on_session()
        if hasattr(config.option, "numprocesses"):
            config.option.numprocesses = 0
            config.option.dist = "no"
            config.option.tx = []

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            last_line = report.longreprtext.strip().rpartition("\n")[2]
            self.interruptions.append(Interruption(last_line.removeprefix("E ").strip(), report.nodeid))

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._test = nodeid
        self._test_has_launched = False

    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, Any, None]:
        """Note a fixture that launches. Later tests may get its result from pytest's cache."""
        launches_before = self._launches
        yield
        if self._launches > launches_before:
            self._launching_fixtures.add(fixturedef.argname)

    def pytest_runtest_makereport(self, item: Any, call: Any) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if self._launching_fixtures.intersection(getattr(item, "fixturenames", ())):
            self._test_has_launched = True
        if not (report.failed and call.excinfo):
            return
        error = call.excinfo.value
        if self._test_has_launched and isinstance(error, self._failed_checks):
            self.harmless_failures += 1
            report.outcome = "skipped"
            report.wasxfail = HARMLESS_REASON
        else:
            self.interruptions.append(Interruption(summarise(error), item.nodeid))

    def pytest_sessionfinish(self, exitstatus: int) -> None:
        self.explains_exit = exitstatus == _TESTS_FAILED or bool(self.interruptions)
