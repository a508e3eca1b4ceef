"""Where a command measures: on this machine's GPUs, on a cluster's, or in a recorded table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from collectors.devices.cluster import Cluster
from collectors.devices.device import Device
from collectors.devices.gpu import GpuWorker, LocalGpu
from collectors.devices.group import DeviceGroup
from collectors.devices.ray_worker import DeviceSpec, FileBundle
from collectors.devices.replay import Replay
from collectors.errors import InputError
from collectors.process.worker_pool import WorkerPool
from collectors.records.launch import Launch
from collectors.records.machine import Machine
from perfmodel.workload import Workload


@dataclass(frozen=True)
class DeviceFactory:
    workers: WorkerPool
    gpu_indices: tuple[int, ...] = ()
    """Empty for the default GPU."""
    cluster: Cluster | None = None
    replaying: bool = False

    def machine(self) -> Machine:
        """Times from several GPUs are set against each other, so all must be alike."""
        if self.replaying:
            return self.workers.machine(probe_gpu=False)
        if self.cluster:
            machines = self.cluster.machines()
        else:
            machines = [
                self.workers.machine(gpu_index=index) for index in dict.fromkeys(self.gpu_indices or [None])
            ]
        if (self.cluster or self.gpu_indices) and not all(machine.gpu_name for machine in machines):
            where = "A Ray worker" if self.cluster else "--devices names one where torch"
            raise InputError(
                f"{where} finds no GPU. `nvidia-smi -L` or `rocm-smi` lists them, counting from 0."
            )
        kinds = sorted({f"{machine.gpu_name} with Triton {machine.triton_version}" for machine in machines})
        if len(kinds) > 1:
            raise InputError(f"the GPUs differ: {'; '.join(kinds)}. Use those of one kind.")
        return machines[0]

    @cached_property
    def gpu_workers(self) -> list[GpuWorker]:
        return [GpuWorker(self.workers.fork_server, index) for index in self.gpu_indices or [None]]

    def expect(self, launches: Sequence[Launch]) -> None:
        """Let this machine's GPUs prepare for launches that will be opened."""
        for worker in () if self.cluster or self.replaying else self.gpu_workers:
            worker.expect(launches)

    def open(
        self,
        launch: Launch,
        workload: Workload | None,
        method: str,
        replay: Replay | None,
        sources: Sequence[str],
        warn: Callable[[str], None],
    ) -> Device:
        """A device for one launch. It starts the script at once, and again if it is used after closing."""
        devices: Sequence[Device]
        table = replay.path if replay else None
        if self.cluster:
            devices = self.cluster.devices(
                DeviceSpec(launch, workload, method, table, FileBundle.of([table] if table else sources))
            )
        elif replay:
            devices = [replay] * max(1, len(self.gpu_indices))
        else:
            devices = [LocalGpu(worker, launch, workload, method) for worker in self.gpu_workers]
        return DeviceGroup(devices, warn) if len(devices) > 1 else devices[0]
