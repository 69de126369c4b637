"""Peak memory, GPU memory and energy, where the system tells them."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from shipdet_engine.kernels.device import Device, system_bytes

SENSORS = Path("/sys/class/hwmon")
# The whole module's supply on small Jetsons; larger ones have only its parts.
JETSON_RAILS = (
    {"VDD_IN"},
    {"VDD_GPU_SOC", "VDD_CPU_CV", "VDD_GPU", "VDD_CPU_SOC_MSS", "VIN_SYS_5V0"},
)
POLL_SECONDS = 0.01


def peak_memory_mb() -> float | None:
    """Not ru_maxrss, which a new process inherits from its parent."""
    peak = system_bytes("/proc/self/status", "VmHWM")
    return peak / 1e6 if peak else None


def gpu_memory_mb(device: Device) -> float | None:
    """In use on the whole GPU, the CUDA context and any other program included."""
    if not device.is_gpu:
        return None
    free, total = device.xp.cuda.runtime.memGetInfo()
    return (total - free) / 1e6


def jetson_watts(sensors: Path = SENSORS) -> Callable[[], float] | None:
    """A reader of the INA3221 monitors, which give millivolts and milliamps for each rail."""
    labels = {path.read_text().strip(): path for path in sensors.glob("*/in[1-3]_label")}
    rails = next((wanted & set(labels) for wanted in JETSON_RAILS if wanted & set(labels)), set())

    def watts(label: Path) -> float:
        volts, amps = (label.with_name(f"{kind}{label.name[2]}_input") for kind in ("in", "curr"))
        return int(volts.read_text()) * int(amps.read_text()) / 1e6

    return (lambda: sum(watts(labels[rail]) for rail in rails)) if rails else None


def nvml_joules(device: Device) -> Callable[[], float] | None:
    try:
        import pynvml
    except ImportError:
        return None
    try:
        pynvml.nvmlInit()
        # NVML numbers GPUs its own way, so the bus address names ours.
        handle = pynvml.nvmlDeviceGetHandleByPciBusId(device.xp.cuda.Device().pci_bus_id)
        pynvml.nvmlDeviceGetTotalEnergyConsumption(handle)
    except pynvml.NVMLError:
        return None
    return lambda: pynvml.nvmlDeviceGetTotalEnergyConsumption(handle) / 1000


@contextmanager
def energy(device: Device, sensors: Path = SENSORS) -> Iterator[list[float]]:
    """After the block the list holds its joules, or nothing where there is no sensor."""
    result: list[float] = []
    if watts := jetson_watts(sensors):
        readings, done, start = [watts()], threading.Event(), time.perf_counter()

        def poll() -> None:
            while not done.wait(POLL_SECONDS):
                readings.append(watts())

        threading.Thread(target=poll, daemon=True).start()
        try:
            yield result
        finally:
            done.set()
        result.append(sum(readings) / len(readings) * (time.perf_counter() - start))
    elif device.is_gpu and (joules := nvml_joules(device)):
        before = joules()
        yield result
        result.append(joules() - before)
    else:
        yield result
