import math
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from collectors.records.outcomes import Conditions
from collectors.telemetry import open_telemetry
from collectors.telemetry.amd import AmdSmiTelemetry
from collectors.telemetry.nvidia import NvmlTelemetry


class LibraryError(Exception):
    pass


@dataclass
class Board:
    """A GPU in simulated time, which draws 100 W until `warm_s` and 400 W from then on."""

    address: str = "0000:3b:00.0"
    now_s: float = 0.0
    warm_s: float = 0.04
    step_s: float = 0.1
    counter: str = "working"
    has_power: bool = True
    clock_mhz: int = 1980
    throttled: bool = False
    processes: int = 1

    def keep_busy(self):
        self.now_s += 0.003
        assert self.now_s < 5, "the measurement does not end"

    def energy_j(self):
        if self.counter == "absent":
            raise LibraryError("not supported")
        time_s = min(self.now_s, {"stuck": 0, "stops": 0.35}.get(self.counter, math.inf))
        stepped_s = time_s // self.step_s * self.step_s
        earlier_j = 0 if self.counter == "resets" and self.now_s > 0.35 else 1e6
        return earlier_j + 100 * stepped_s + 300 * max(0, stepped_s - self.warm_s)

    def power_w(self):
        # Unlike the counter's 400 W, so that a test can tell which was used.
        return 100 if self.now_s < self.warm_s else 390


def fake_nvml(*boards):
    return SimpleNamespace(
        NVMLError=LibraryError,
        NVML_CLOCK_SM=1,
        NVML_CLOCK_MEM=2,
        NVML_TEMPERATURE_GPU=0,
        nvmlInit=lambda: None,
        nvmlSystemGetDriverVersion=lambda: "1.2.3",
        nvmlDeviceGetCount=lambda: len(boards),
        nvmlDeviceGetHandleByIndex=boards.__getitem__,
        nvmlDeviceGetHandleByUUID={f"GPU-{index}": board for index, board in enumerate(boards)}.__getitem__,
        nvmlDeviceGetHandleByPciBusId=lambda text: {board.address: board for board in boards}[
            text.lower()[-12:]
        ],
        nvmlDeviceGetClockInfo=lambda board, domain: {1: board.clock_mhz, 2: 2619}[domain],
        nvmlDeviceGetTemperature=lambda board, sensor: 55,
        nvmlDeviceGetCurrentClocksThrottleReasons=lambda board: 0x4 if board.throttled else 0x1,
        nvmlDeviceGetComputeRunningProcesses=lambda board: [SimpleNamespace(pid=1)] * board.processes,
        nvmlDeviceGetGraphicsRunningProcesses=lambda board: [SimpleNamespace(pid=1)],
        nvmlDeviceGetTotalEnergyConsumption=lambda board: round(board.energy_j() * 1e3),
        nvmlDeviceGetPowerUsage=lambda board: board.power_w() * 1000 if board.has_power else None,
    )


def fake_amdsmi(*boards):
    return SimpleNamespace(
        AmdSmiException=LibraryError,
        AmdSmiClkType={"GFX": 0, "MEM": 4},
        AmdSmiTemperatureType={"EDGE": 0, "HOTSPOT": 1},
        AmdSmiTemperatureMetric={"CURRENT": 0},
        amdsmi_init=lambda: None,
        amdsmi_get_processor_handles=lambda: list(boards),
        amdsmi_get_gpu_device_bdf=lambda board: board.address,
        amdsmi_get_gpu_driver_info=lambda board: {"driver_version": "1.2.3"},
        amdsmi_get_clock_info=lambda board, domain: {"clk": {0: board.clock_mhz, 4: 2619}[domain]},
        amdsmi_get_temp_metric=lambda board, sensor, metric: {0: 55}[sensor],
        amdsmi_get_gpu_metrics_info=lambda board: {
            "throttle_status": board.throttled,
            "ppt_residency_acc": "N/A",
        },
        amdsmi_get_gpu_process_list=lambda board: [{"pid": 1}] * board.processes,
        amdsmi_get_energy_count=lambda board: {
            "energy_accumulator": round(board.energy_j() * 1e6 / 15.3),
            "counter_resolution": 15.3,
        },
        amdsmi_get_power_info=lambda board: {
            "current_socket_power": "N/A",
            "average_socket_power": board.power_w() if board.has_power else "N/A",
        },
    )


@dataclass
class Vendor:
    name: str
    module: str
    fake: object
    telemetry: type

    def watch(self, board):
        return self.telemetry(self.fake(board), clock=lambda: board.now_s)


@pytest.fixture(
    params=[
        Vendor("nvidia", "pynvml", fake_nvml, NvmlTelemetry),
        Vendor("amd", "amdsmi", fake_amdsmi, AmdSmiTelemetry),
    ],
    ids=lambda vendor: vendor.name,
)
def vendor(request):
    return request.param


def assert_knows_nothing(telemetry):
    assert telemetry.conditions() == Conditions()
    assert telemetry.driver_version() == ""
    assert telemetry.mean_power_w(lambda: pytest.fail("work was queued for nothing")) is None


def test_a_quiet_gpu(vendor):
    telemetry = vendor.watch(Board())
    assert telemetry.conditions() == Conditions(1980, 2619, 55, throttled=False, shared=False)
    assert telemetry.driver_version() == "1.2.3"


def test_throttling_shows_at_once_and_sharing_within_half_a_second(vendor):
    board = Board()
    telemetry = vendor.watch(board)
    telemetry.conditions()
    board.clock_mhz = 1400
    board.throttled = True
    board.processes = 2
    board.now_s = 0.4
    assert telemetry.conditions() == Conditions(1400, 2619, 55, throttled=True, shared=False)
    board.now_s = 0.5
    assert telemetry.conditions().shared


@pytest.mark.parametrize("step_s", [0.001, 0.02, 0.07, 0.1])
@pytest.mark.parametrize("start_s", [0, 0.033, 0.081])
def test_power_is_measured_between_steps_after_settling(vendor, step_s, start_s):
    board = Board(now_s=start_s, warm_s=start_s + 0.14, step_s=step_s)
    assert vendor.watch(board).mean_power_w(board.keep_busy) == pytest.approx(400, rel=0.013)
    assert 0.4 <= board.now_s - start_s < 0.62


@pytest.mark.parametrize("counter", ["absent", "stuck", "stops", "resets"])
def test_power_is_sampled_without_a_sound_counter(vendor, counter):
    board = Board(counter=counter)
    assert vendor.watch(board).mean_power_w(board.keep_busy) == 390


def test_power_is_unknown_with_a_stuck_counter_and_no_samples(vendor):
    board = Board(counter="stuck", has_power=False)
    assert vendor.watch(board).mean_power_w(board.keep_busy) is None


def test_a_fault_in_the_work_is_not_hidden(vendor):
    with pytest.raises(ZeroDivisionError):
        vendor.watch(Board()).mean_power_w(lambda: 1 / 0, settle_s=0)


def test_failing_queries_are_unknown(vendor):
    library = vendor.fake(Board())
    telemetry = vendor.telemetry(library)
    vars(library).clear()
    assert_knows_nothing(telemetry)


def test_an_error_that_is_not_the_library_s_surfaces(vendor):
    board = Board(step_s=0)
    with pytest.raises(ZeroDivisionError):
        vendor.watch(board).mean_power_w(board.keep_busy)


def test_one_of_several_gpus_is_found_by_address_and_never_guessed(vendor, monkeypatch):
    monkeypatch.setitem(
        sys.modules, vendor.module, vendor.fake(Board(), Board("0000:c1:00.0", clock_mhz=900))
    )
    assert open_telemetry(vendor.name, "00000000:C1:00.0", "unknown").conditions().clock_mhz == 900
    assert_knows_nothing(open_telemetry(vendor.name))
    assert_knows_nothing(open_telemetry(vendor.name, "0000:07:00.0"))


def test_a_library_that_fails_to_import(vendor, monkeypatch, tmp_path):
    (tmp_path / f"{vendor.module}.py").write_text("raise KeyError('libamd_smi.so')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, vendor.module, raising=False)
    assert_knows_nothing(open_telemetry(vendor.name))


@pytest.mark.parametrize("uuid", ["1", "GPU-1"])
def test_nvml_takes_a_uuid_with_or_without_its_prefix(uuid):
    assert NvmlTelemetry(fake_nvml(Board(), Board(clock_mhz=900)), uuid=uuid).conditions().clock_mhz == 900


def test_amd_throttling_is_a_rise_in_time_spent_at_a_limit():
    library = fake_amdsmi(Board())
    counts = iter([70, 70, 75, 75])
    library.amdsmi_get_gpu_metrics_info = lambda _: {
        "throttle_status": "N/A",
        "ppt_residency_acc": next(counts),
    }
    telemetry = AmdSmiTelemetry(library)
    assert [telemetry.conditions().throttled for _ in range(4)] == [False, False, True, False]


READINGS = """
import torch
from collectors.measure.timing import telemetry

matrix = torch.randn(4096, 4096, device="cuda", dtype=torch.float16)

def keep_busy():
    torch.cuda.synchronize()
    for _ in range(8):
        matrix @ matrix

power_w, conditions = telemetry().mean_power_w(keep_busy), telemetry().conditions()
print(power_w, conditions.clock_mhz, conditions.temperature_c, telemetry().driver_version())
"""


@pytest.mark.gpu
def test_a_real_gpu(tuner):
    """In a child, since a context left in this process would make every later timing count as shared."""
    done = tuner.python("-c", READINGS)
    assert done.returncode == 0, done.stderr
    power_w, clock_mhz, temperature_c, _driver = done.stdout.split()
    assert 20 < float(power_w) < 2000
    assert 200 < float(clock_mhz) < 4000
    assert 5 < float(temperature_c) < 115
