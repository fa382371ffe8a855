"""pynvml, from the backend's own figures. Any other figure raises NVML's not-supported error."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar

from cudashim._core import usage
from cudashim._provided import _readings, version_of
from cudashim._provided._readings import Reading

from . import _errors
from ._errors import NVMLError, nvmlErrorString, nvmlExceptionClass  # noqa: F401

globals().update(_errors.NAMES)
NVML_SUCCESS = 0
NVML_TEMPERATURE_GPU = 0
NVML_CLOCK_GRAPHICS, NVML_CLOCK_SM, NVML_CLOCK_MEM, NVML_CLOCK_VIDEO = range(4)
NVML_TEMPERATURE_THRESHOLD_SHUTDOWN, NVML_TEMPERATURE_THRESHOLD_SLOWDOWN = range(2)
NVML_DEVICE_MIG_DISABLE, NVML_DEVICE_MIG_ENABLE = range(2)
NVML_FEATURE_DISABLED, NVML_FEATURE_ENABLED = range(2)
NVML_PCIE_UTIL_TX_BYTES, NVML_PCIE_UTIL_RX_BYTES = range(2)
nvmlMemory_v2 = 0x02000028
nvmlTemperature_v1 = 0x0100000C

_Figure = TypeVar("_Figure")
# A reading from another process costs seconds. Ray's copy only feeds its dashboard, without end.
_MAX_AGE = 60 if __name__.startswith("ray.") else 1
_devices: list[c_nvmlDevice_t] = []
_users = 0


class c_nvmlDevice_t:
    def __init__(self, index: int, reading: Reading) -> None:
        self._index, self._reading = index, reading


def _error(name: str) -> NVMLError:
    return NVMLError(_errors.NAMES[f"NVML_ERROR_{name}"])


def _initialized() -> list[c_nvmlDevice_t]:
    if not _users:
        raise _error("UNINITIALIZED")
    return _devices


def _fixed(handle: c_nvmlDevice_t) -> Reading:
    _initialized()
    if not isinstance(handle, c_nvmlDevice_t):
        raise _error("INVALID_ARGUMENT")
    return handle._reading


def _live(handle: c_nvmlDevice_t) -> Reading:
    return _readings.refresh(_fixed(handle), _MAX_AGE)


def _known(figure: _Figure | None) -> _Figure:
    if figure is None:
        raise _error("NOT_SUPPORTED")
    return figure


def _text(text: str) -> str | bytes:
    """Bytes before nvidia-ml-py 11.515 and pynvml 11.5, and in nvidia-ml-py3's nvidia_smi."""
    major, minor = (*(int(n) for n in version_of("pynvml").split(".")[:2] if n.isdigit()), 0)[:2]
    is_old = (major, minor) < (11, 5) or (11, 400) < (major, minor) < (11, 515)
    return text.encode() if is_old or __name__ == "nvidia_smi" else text


def nvmlInitWithFlags(flags: int) -> None:
    global _users
    if not _devices:
        try:
            readings = _readings.machine()
        except RuntimeError as error:
            usage.warn_once(f"NVML finds no device: {error}")
            raise _error("DRIVER_NOT_LOADED") from error
        _devices[:] = [c_nvmlDevice_t(*numbered) for numbered in enumerate(readings)]
    _users += 1


def nvmlInit() -> None:
    nvmlInitWithFlags(0)


def nvmlShutdown() -> None:
    global _users
    _initialized()
    _users -= 1


def nvmlSystemGetCudaDriverVersion() -> int:
    _initialized()
    major, minor = map(int, _readings.cuda_version().split("."))
    return major * 1000 + minor * 10


nvmlSystemGetCudaDriverVersion_v2 = nvmlSystemGetCudaDriverVersion


def nvmlDeviceGetCount() -> int:
    return len(_initialized())


def nvmlDeviceGetHandleByIndex(index: int) -> c_nvmlDevice_t:
    if not 0 <= index < len(_initialized()):
        raise _error("INVALID_ARGUMENT")
    return _devices[index]


def nvmlDeviceGetHandleByUUID(uuid: str | bytes) -> c_nvmlDevice_t:
    for device in _initialized():
        if uuid in (device._reading.uuid, device._reading.uuid.encode()):
            return device
    raise _error("NOT_FOUND")


def nvmlDeviceGetIndex(handle: c_nvmlDevice_t) -> int:
    _fixed(handle)
    return handle._index


def nvmlDeviceGetName(handle: c_nvmlDevice_t) -> str | bytes:
    return _text(_fixed(handle).name)


def nvmlDeviceGetUUID(handle: c_nvmlDevice_t) -> str | bytes:
    return _text(_fixed(handle).uuid)


def nvmlDeviceGetCudaComputeCapability(handle: c_nvmlDevice_t) -> tuple[int, int]:
    return _fixed(handle).capability


class _Partial(SimpleNamespace):
    """A structure of which the backend knows only some fields."""

    def __getattr__(self, name: str) -> Any:
        if name in ("memory", "reserved"):
            raise _error("NOT_SUPPORTED")
        raise AttributeError(name)


def nvmlDeviceGetMemoryInfo(handle: c_nvmlDevice_t, version: int | None = None) -> Any:
    reading = _live(handle)
    figures = {name: _known(getattr(reading, name)) for name in ("total", "free", "used")}
    return _Partial(version=version, **figures) if version else SimpleNamespace(**figures)


def nvmlDeviceGetUtilizationRates(handle: c_nvmlDevice_t) -> Any:
    return _Partial(gpu=_known(_live(handle).utilization))


def nvmlDeviceGetTemperature(handle: c_nvmlDevice_t, sensor: int) -> int:
    if sensor != NVML_TEMPERATURE_GPU:
        raise _error("INVALID_ARGUMENT")
    return _known(_live(handle).temperature)


nvmlDeviceGetTemperatureV1 = nvmlDeviceGetTemperature


def nvmlDeviceGetTemperatureV(
    handle: c_nvmlDevice_t, sensor: int, version: int = nvmlTemperature_v1
) -> int:
    if version != nvmlTemperature_v1:
        raise _error("ARGUMENT_VERSION_MISMATCH")
    return nvmlDeviceGetTemperature(handle, sensor)


def nvmlDeviceGetPowerUsage(handle: c_nvmlDevice_t) -> int:
    return _known(_live(handle).power_draw)


def nvmlDeviceGetClockInfo(handle: c_nvmlDevice_t, type: int) -> int:
    return _known(_live(handle).clock_rate if type == NVML_CLOCK_SM else None)


def _nvmlGetFunctionPointer(name: str) -> Any:
    """gpustat asks through this which functions the driver has."""
    if name.removesuffix("_v2") not in __all__:
        raise _error("FUNCTION_NOT_FOUND")
    return globals()[name.removesuffix("_v2")]


def _not_supported(name: str) -> Callable[..., Any]:
    def function(*args: Any, **kwargs: Any) -> Any:
        _initialized()
        raise _error("NOT_SUPPORTED")

    function.__name__ = function.__qualname__ = name
    return function


_NO_SUCH_FIGURE = """
    ApplicationsClock Architecture BAR1MemoryInfo BoardId Brand Clock ComputeMode CpuAffinity
    ComputeRunningProcesses ComputeRunningProcesses_v2 ComputeRunningProcesses_v3
    CpuAffinityWithinScope CurrPcieLinkGeneration CurrPcieLinkWidth CurrentClocksEventReasons
    CurrentClocksThrottleReasons DecoderUtilization DisplayActive DisplayMode EccMode
    EncoderUtilization EnforcedPowerLimit FanSpeed FieldValues GraphicsRunningProcesses
    GraphicsRunningProcesses_v2 GraphicsRunningProcesses_v3 HandleByPciBusId HandleBySerial
    MaxClockInfo MaxMigDeviceCount MaxPcieLinkGeneration MaxPcieLinkWidth MemoryBusWidth
    MemoryErrorCounter MigDeviceHandleByIndex MigMode MinorNumber NumGpuCores NvLinkCapability
    NvLinkRemotePciInfo NvLinkState P2PStatus PciInfo PciInfo_v3 PcieThroughput PerformanceState
    PersistenceMode PowerManagementDefaultLimit PowerManagementLimit PowerManagementLimitConstraints
    PowerManagementMode PowerState ProcessUtilization ProcessesUtilizationInfo Serial
    TemperatureThreshold TopologyCommonAncestor TotalEccErrors TotalEnergyConsumption VbiosVersion
"""
for _name in (
    *(f"nvmlDeviceGet{figure}" for figure in _NO_SUCH_FIGURE.split()),
    *("nvmlDeviceSetCpuAffinity", "nvmlDeviceSetPowerManagementLimit"),
    *("nvmlSystemGetDriverVersion", "nvmlSystemGetNVMLVersion", "nvmlSystemGetProcessName"),
):
    globals()[_name] = _not_supported(_name)

__all__ = [name for name in globals() if name.startswith(("nvml", "NVML", "c_nvml"))]
