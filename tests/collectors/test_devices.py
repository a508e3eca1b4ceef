"""The contract of `Device`, which every implementation passes, and what a group does when devices are lost.

An implementation joins with a fixture that opens it for the `launch`, and an entry in the `device` fixture.
A remote device talks to a real `RayWorker` here, but in this process. tests/tuner/test_cluster.py covers Ray
itself, which keeps one access token for each process, and so cannot join a second cluster.
"""

from contextlib import closing
from types import SimpleNamespace

import pytest
from msgspec import to_builtins

from collectors.devices.cluster import RemoteDevice
from collectors.devices.device import DeviceLost
from collectors.devices.gpu import GpuWorker, LocalGpu
from collectors.devices.group import DeviceGroup
from collectors.devices.ray_worker import DeviceSpec, FileBundle, RayWorker
from collectors.devices.replay import Replay
from collectors.records.outcomes import Status
from perfmodel.equivalence.inputs import Challenge

BASELINE = {"BLOCK": 128, "FACTOR": 2}
WORKING = {"BLOCK": 256, "FACTOR": 2}
WRONG = {"BLOCK": 128, "FACTOR": 3}
TABLE = "BLOCK,FACTOR,status,time_us\n128,2,ok,9\n256,2,ok,7\n128,3,wrong_result,\n"


@pytest.fixture(scope="module")
def launch(capture):
    return capture("wrong_factor").launches[0]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("devices") / "table.csv"
    path.write_text(TABLE)
    return path


def remote_device(spec):
    """Open a spec on a worker whose every promise is already its result."""
    ray = SimpleNamespace(get=lambda promise, timeout: promise)
    actor = SimpleNamespace(answer=SimpleNamespace(remote=RayWorker().answer))
    return RemoteDevice(ray, actor, to_builtins(spec), needs_binary=not spec.table, on_loss=pytest.fail)


@pytest.fixture
def replay(table, launch):
    return Replay(table, launch)


@pytest.fixture
def group(table, launch):
    return DeviceGroup([Replay(table, launch), Replay(table, launch)], warn=pytest.fail)


@pytest.fixture
def remote_table(table, launch):
    spec = DeviceSpec(launch, workload=None, method="cold", table=str(table), bundle=FileBundle.of([table]))
    return remote_device(spec)


@pytest.fixture
def remote_gpu(launch):
    bundle = FileBundle.of([launch.script.path])
    return remote_device(DeviceSpec(launch, workload=None, method="cold", table=None, bundle=bundle))


@pytest.fixture
def local_gpu(workers, launch):
    return LocalGpu(GpuWorker(workers.fork_server), launch, workload=None)


@pytest.fixture(
    params=[
        "replay",
        "group",
        "remote_table",
        pytest.param("remote_gpu", marks=pytest.mark.gpu),
        pytest.param("local_gpu", marks=pytest.mark.gpu),
    ]
)
def device(request):
    with closing(request.getfixturevalue(request.param)) as opened:
        yield opened


def test_a_working_configuration_gets_a_time(device):
    measurement = device.measure(WORKING)
    assert (measurement.status, measurement.method) == (Status.OK, "cold")
    assert measurement.time_us > 0


def test_a_failure_is_a_result_and_the_device_goes_on(device):
    measurement = device.measure(WRONG)
    assert (measurement.status, measurement.time_us) == (Status.WRONG_RESULT, None)
    assert measurement.detail
    assert device.measure(BASELINE).status == Status.OK


def test_more_configurations_than_its_width_come_back_in_order(device):
    configs = [WRONG] + [BASELINE, WRONG, WORKING] * device.width
    statuses = [measurement.status for measurement in device.measure_all(configs)]
    assert statuses == [Status.WRONG_RESULT if config is WRONG else Status.OK for config in configs]
    assert list(device.measure_all([])) == []


@pytest.mark.parametrize("challenge", [None, Challenge()], ids=["captured data", "challenge"])
def test_a_sound_finalist_is_confirmed_and_not_timed(device, challenge):
    confirmation = device.confirm(WORKING, challenge)
    assert (confirmation.status, confirmation.time_us, confirmation.same_bits) == (Status.OK, None, True)


def test_a_comparison_has_the_same_rounds_for_each_configuration_or_is_declined(device):
    rounds_by_config = device.compare([BASELINE, WORKING])
    if rounds_by_config is None:
        assert not device.needs_binary, "only a recording learns nothing from timing again"
        return
    baseline_rounds, working_rounds = rounds_by_config
    assert len(baseline_rounds) == len(working_rounds) > 1
    assert all(measurement.time_us > 0 for measurement in baseline_rounds + working_rounds)


@pytest.mark.parametrize("ending", ["release", "close"])
def test_a_device_opens_again_after_any_number_of_endings(device, ending):
    device.measure(BASELINE)
    for _ in range(2):
        getattr(device, ending)()
    assert device.measure(WORKING).status == Status.OK


class LostDevice(Replay):
    def measure(self, config):
        raise DeviceLost("The node went away")


@pytest.mark.parametrize("lost_position", [0, 1])
def test_a_group_gives_the_work_of_a_lost_device_to_the_others(replay, table, launch, lost_position):
    devices = [replay]
    devices.insert(lost_position, LostDevice(table, launch))
    warnings = []
    group = DeviceGroup(devices, warnings.append)
    configs = [BASELINE, WRONG, WORKING]
    assert list(group.measure_all(configs)) == list(replay.measure_all(configs))
    assert (group.width, warnings) == (1, ["The node went away. The other 1 go on."])


def test_a_group_that_has_lost_every_device_says_so(table, launch):
    group = DeviceGroup([LostDevice(table, launch), LostDevice(table, launch)], warn=lambda message: None)
    with pytest.raises(DeviceLost, match="no other is left"):
        list(group.measure_all([BASELINE, WORKING]))
