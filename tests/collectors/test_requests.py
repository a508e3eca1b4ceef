"""The contract between a command and its children: each role answers its own typed requests alone."""

import ctypes
import inspect
import pkgutil
from contextlib import closing

import pytest

from collectors.backends.cuda.driver import error_name
from collectors.errors import WorkerBug
from collectors.process import requests
from collectors.process.messages import Request
from collectors.records.machine import Machine
from collectors.roles.start import is_tested_triton
from tuner.rewrite import requests as rewrite_requests

FORKED_ROLES = [
    requests.FORK_SERVER,
    requests.PROBE,
    requests.CAPTURE_HOST,
    requests.GPU_WORKER,
    requests.WATCHER,
    requests.CPU_CHECKER,
    rewrite_requests.REWRITE_CHECKER,
]
COMPILER = "collectors.roles.compiler:CompilerRole"


def handlers_of(role):
    role_class = pkgutil.resolve_name(role)
    return object.__new__(role_class).handlers()


def test_every_request_has_a_handler_that_is_typed_as_the_request_says():
    defined = {
        value
        for module in (requests, rewrite_requests)
        for value in vars(module).values()
        if isinstance(value, type) and issubclass(value, Request) and value is not Request
    }
    handlers = [item for role in (*FORKED_ROLES, COMPILER) for item in handlers_of(role).items()]
    assert {request_type for request_type, _ in handlers} == defined
    for request_type, handler in handlers:
        signature = inspect.signature(handler)
        assert signature.parameters["request"].annotation is request_type
        reply_type = request_type.reply_type()
        assert signature.return_annotation in (reply_type, reply_type | None, None), request_type


@pytest.mark.parametrize("role", FORKED_ROLES)
def test_a_role_refuses_the_requests_of_another_and_lives_on(workers, role):
    with closing(workers.fork_server.fork(role)) as child:
        for _ in range(2):
            with pytest.raises(WorkerBug, match="FindPruned"):
                child.call(requests.FindPruned("kernel:0123", []))


def test_a_reply_arrives_as_its_record(workers):
    with closing(workers.fork_server.fork(requests.PROBE)) as probe:
        machine = probe.call(requests.DescribeMachine(probe_gpu=False))
    assert isinstance(machine, Machine)
    assert is_tested_triton(machine.triton_version)


@pytest.mark.parametrize(
    ("version", "is_tested"), [("3.6.0+git1a2b", True), ("3.9.2", True), ("3.10.0", False), ("3.5.1", False)]
)
def test_versions_of_triton_are_compared_as_versions(version, is_tested):
    assert is_tested_triton(version) == is_tested


@pytest.mark.gpu
def test_a_drivers_error_has_its_name(machine):
    if not machine.target.startswith("sm_"):
        pytest.skip("no NVIDIA GPU")
    assert error_name(ctypes.CDLL("libcuda.so.1"), 700) == "CUDA_ERROR_ILLEGAL_ADDRESS (700)"
