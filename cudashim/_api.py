"""The public functions."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from . import _lifecycle
from ._backends import discovery
from ._backends.base import Backend, Visibility
from ._backends.visibility import cuda_variable, selection
from ._core import state, views
from ._core.lazy import torch
from ._lifecycle import options

if TYPE_CHECKING:
    Devices = str | int | torch.device | Iterable[str | int | torch.device]


def install(
    backend: str | None = None,
    *,
    strict: bool | None = None,
    quiet: bool | None = None,
    report: bool | None = None,
    report_file: str | os.PathLike[str] | None = None,
    native: Iterable[str] = (),
    helpers: Iterable[str] = (),
    capability: tuple[int, int] | str | None = None,
    devices: int | None = None,
    device_memory: int | str | None = None,
    provide: Iterable[str] = (),
    float64: str | None = None,
    retired: bool | None = None,
) -> None:
    """Show legacy code an NVIDIA machine, in this process and its children.

    Works before or after `import torch`, and is harmless twice. A setting left at its default is
    read from its `CUDASHIM_*` variable.

    Args:
        backend: where CUDA work goes. By default: real CUDA, else an accelerator, else `cpu`.
        strict: raise where results may differ from CUDA's, instead of warning.
        quiet: do not say on stderr which backend is used.
        report: print a table of the CUDA calls on stderr at exit.
        report_file: write that report as JSON.
        native: packages that see the real device.
        helpers: more `module:function` helpers that set CUDA_VISIBLE_DEVICES.
        capability: the compute capability to report.
        devices: how many devices the `cpu` and `sim` backends have.
        device_memory: how much memory each of those has, in bytes or as `"4GiB"`.
        provide: NVIDIA-only packages and programs to stand in for, each as `NAME` or
            `NAME==VERSION`: flash_attn, flash_attn_interface, sageattention, xformers, apex,
            selective_scan_cuda, causal_conv1d, pynvml, nvidia-smi, triton, nvcc, or all.
        float64: on a device without it, `"exact"` (the default) or `"narrow"`, which uses float32.
        retired: serve interfaces that torch, NumPy and Python have removed. On by default.
    """
    _lifecycle.install(options.resolve(**locals()))


def uninstall() -> None:
    """Restore every patched object and the environment. Harmless if nothing is installed."""
    _lifecycle.uninstall()


def is_installed() -> bool:
    """Whether `install()` is in force, even where it leaves real CUDA alone."""
    return state.installed


class ActiveBackend:
    """What `active_backend()` returns."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    @property
    def name(self) -> str:
        return self._backend.name

    def device_count(self) -> int:
        return self._backend.device_count()

    @property
    def capabilities(self) -> frozenset[str]:
        """Those of these that are the backend's own.

        `autocast`, `events`, `float64`, `graphs`, `pinned_memory` and `streams`.
        """
        backend = self._backend
        answers = {
            "autocast": bool(backend.autocast_dtypes()),
            "events": backend.offers("Event"),
            "float64": backend.has_float64(),
            "graphs": backend.offers(backend.graph_class or "CUDAGraph"),
            "pinned_memory": backend.can_pin(),
            "streams": backend.offers("Stream"),
        }
        return frozenset(name for name, answer in answers.items() if answer)

    def __repr__(self) -> str:
        return f"<cudashim backend {self.name}>"


def active_backend() -> ActiveBackend:
    """The backend in use. Imports torch and makes the choice, if that has not happened yet."""
    if not state.installed:
        raise RuntimeError("cudashim is not installed. Call cudashim.install() first.")
    return ActiveBackend(state.bound())


def real_device(tensor_or_device: torch.Tensor | torch.device | str | int) -> torch.device:
    """Where a tensor really is, or where a device really leads."""
    from ._core import devices

    if isinstance(tensor_or_device, (torch.device, str, int)):
        return torch.device(devices.rename(tensor_or_device))
    with views.briefly_native():
        device = getattr(tensor_or_device, "device", None)
    if not isinstance(device, torch.device):
        raise TypeError(
            f"real_device() takes a tensor or a device, not {type(tensor_or_device).__name__}"
        )
    return device


def supports_dtype(dtype: torch.dtype, device: torch.device | str | int | None = None) -> bool:
    """Whether a device, by default the current one, really has `dtype`. Allocates nothing."""
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"supports_dtype() takes a torch.dtype, not {dtype!r}")
    if device is not None and real_device(device).type == "cpu":
        return True
    backend = state.bound() if state.installed else _unshimmed_backend(device)
    real = backend.device(None) if device is None else real_device(device)
    if real.type != backend.device_type:
        backend = _unshimmed_backend(real)
    index = backend.index_of(real)
    backend.check_index(index)
    return backend.supports_dtype(dtype, backend.current_device() if index is None else index)


def _unshimmed_backend(device: torch.device | str | int | None) -> Backend:
    kind = None if device is None else torch.device(device).type
    choice = discovery.named(kind) if kind else discovery.automatic(final=True)
    assert choice is not None
    # With nothing installed, no accelerator means torch's own CPU, and not the host device.
    backend = discovery.define("cpu")() if choice is discovery.CpuBackend else choice()
    backend.load()
    return backend


def set_cuda_visible_devices(devices: Devices) -> None:
    """Set CUDA_VISIBLE_DEVICES, on every backend, installed or not.

    If it is set already, `devices` are positions in its list. `"auto"` and `"cpu"` change nothing.
    """
    current = os.environ.get(cuda_variable.NAME)
    entries = cuda_variable.select(
        devices, None if current is None else cuda_variable.parse(current)
    )
    if entries is not None:
        os.environ[cuda_variable.NAME] = ",".join(entries)


def set_visible_devices(devices: Devices, backend: str | None = None) -> None:
    """Select devices by position for a backend, by default the one in use.

    With `backend="cuda"`, only CUDA_VISIBLE_DEVICES is written.
    """
    in_use = state.backend.name if state.backend else options.resolve().backend
    named = backend or in_use
    names = [named] if named else [found.name for found in discovery.possible(None)]
    chosen = discovery.named(str(names[0])) if names else discovery.known["cuda"]
    rule, spellings = chosen.visibility, ("cuda", chosen.name)
    follows_cuda = backend is None or (backend == in_use and backend != "cuda")
    if rule is not None and not (follows_cuda and state.installed):
        variable = selection.variable_in_force(rule)
        entries = cuda_variable.select(
            devices, selection.entries_of(rule, os.environ.get(variable)), spellings
        )
        if entries is not None:
            os.environ[variable] = selection.value_for(rule, entries)
            if follows_cuda:  # equal values are one selection to a later install()
                os.environ[cuda_variable.NAME] = os.environ[variable] if entries else ""
        return
    current = os.environ.get(cuda_variable.NAME)
    entries = cuda_variable.select(
        devices, None if current is None else cuda_variable.parse(current), spellings
    )
    if entries is not None:
        with selection.paused() if backend == "cuda" else contextlib.nullcontext():
            os.environ[cuda_variable.NAME] = ",".join(entries)


def register_backend(
    name: str,
    *,
    device_type: str | None = None,
    plugin: str | None = None,
    visible_devices_variable: str | None = None,
    collectives: str | None = None,
    native: Iterable[str] = (),
) -> None:
    """Describe a backend that cudashim does not know. The rest is read from `torch.<device_type>`.

    Args:
        name: what `--backend` calls it.
        device_type: what torch calls it, if that is not `name`.
        plugin: the package whose import registers the device. If installed, the backend is chosen
            automatically.
        visible_devices_variable: the vendor's counterpart of CUDA_VISIBLE_DEVICES.
        collectives: the torch.distributed backend that stands in for nccl.
        native: more packages that must see the real device.
    """
    checked = options.resolve(backend=name or "?", native=native)
    if any(checked.backend == built_in.name for built_in in discovery.BUILT_IN):
        raise ValueError(
            f"{name!r} is a built-in backend. Choose another name, and pass device_type={name!r}."
        )
    backend = discovery.known[str(checked.backend)] = discovery.define(
        str(checked.backend),
        device_type=device_type or "",
        plugin=plugin,
        visibility=Visibility(visible_devices_variable) if visible_devices_variable else None,
        collectives=collectives,
        own_packages=checked.native,
    )
    with state.lock:
        if (
            state.installed
            and state.backend is None
            and backend in discovery.possible(state.settings.backend)
        ):
            selection.follow([backend])


def report() -> dict[str, Any]:
    """The job's CUDA calls so far, as `report_file` would hold them.

    Unless a report was asked for at install, only degraded and unsupported calls are listed.
    """
    from ._core import report

    return report.collect()
