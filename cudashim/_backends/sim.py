"""The simulated device as a backend. It is never chosen automatically."""

from __future__ import annotations

from .._core import state
from .._core.errors import BackendError
from .base import Backend, Visibility

_shape: tuple[int, int] | None = None  # a loaded simulator cannot be unloaded or resized


class SimBackend(Backend):
    name = "sim"
    visibility = Visibility("SIM_VISIBLE_DEVICES")
    collectives = "simccl"
    compile_backend = "aot_eager"
    float64 = True
    pins_memory = True
    extras = "memory_stats _sleep share_storage"

    def load(self) -> None:
        from .. import _sim

        global _shape
        shape = (state.settings.devices or 2, state.settings.device_memory or 8 << 30)
        if self._find_module() is None:
            try:
                _sim.load(devices=shape[0], memory=shape[1])
            except RuntimeError as error:
                raise BackendError(f"cudashim cannot use the sim backend: {error}") from None
            _shape = shape
        elif _shape not in (None, shape) and (
            state.settings.devices or state.settings.device_memory
        ):
            raise BackendError(
                "the simulator is already loaded with other devices or memory. Start a new process."
            )
        super().load()

    def describe(self) -> str:
        count = _shape[0] if _shape else 2
        return f"sim, with {count} simulated device{'s' * (count != 1)} (--devices changes that)"
