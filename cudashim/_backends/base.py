"""The generic backend. Vendors override its data first, and its methods if they must.

This module loads before torch does, because visibility variables are carried over at install.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

from .._catalog import packages
from .._core import ledger, private, state, views
from .._core.errors import BackendError
from .._core.lazy import torch
from . import installed
from .visibility import selection
from .visibility.choice import Choice
from .visibility.vendor_variable import Visibility

# What most device modules have. Others count as missing unless a vendor lists them as `extras`.
_USUAL = """Stream Event default_stream default_generators empty_cache memory_allocated
    max_memory_allocated mem_get_info set_per_process_memory_fraction
    reset_accumulated_memory_stats get_rng_state"""


class Backend:
    name = ""
    device_type = ""
    plugin: str | None = None  # the package whose import registers the device
    own_packages: tuple[str, ...] = ()  # besides the plugin, those that see the truth
    uses_host_memory = False  # it is cudashim's own device, behind cpu and sim
    real_indices = True  # torch's devices carry the indices that the program uses
    has_sync_batch_norm = True
    libraries_since: Mapping[str, str] = {}  # the first release of each that knows the device
    visibility: Visibility | None = None
    driver_count: str | None = None  # the module's function that counts and starts nothing
    environment: Mapping[str, str] = {}  # the vendor's variables, unless the user has set them
    fallback_variable: str | None = None  # has the CPU run missing operators; read as torch loads
    # If None: what torch has registered for the device, or else gloo through the host.
    collectives: str | None = None
    collective_variables: Mapping[str, str] = {}  # NCCL's: the vendor's
    allocator_variable: str | None = None
    allocator_options: tuple[str, ...] = ()
    graph_class: str | None = None
    profiler_activity: str | None = None
    profiler_times_operators = True  # otherwise the device's work is only in the exported trace
    markers: str | None = None  # the path below torch of an object with range_push and the like
    switches: Mapping[str, str] = {}  # ours: the dotted path of the vendor's, below torch
    compile_backend: str | None = None
    plugin_extends_inductor = False  # perhaps only when Inductor first runs
    inductor_needs_triton = False  # the vendor's build of it
    has_triton = False  # torch brings that build with it
    has_channels_last = True
    has_safe_async_copies = True  # non_blocking=True keeps its source alive
    fused_steps_obey_scaler = True  # a fused optimizer unscales, and skips on overflow
    out_of_memory_text: str | None = None  # if it raises a plain RuntimeError: words from that
    # It takes a device with no index for the current one. None: if its module knows of one.
    fills_in_index: bool | None = None
    float64: bool | None = None  # None: probe the device
    pins_memory: bool | None = None
    lazy_tensors: bool | None = None
    # What the vendor's module has, for answering about a device that this machine lacks.
    lacks: ClassVar[str] = ""
    extras: ClassVar[str] = ""

    def __init__(self) -> None:
        self.device_type = self.device_type or self.name
        self.loaded = False
        self._count: int | None = None  # the runtime's own, once it has been asked
        self._choice: Choice | None = None
        self._devices: dict[int | None, torch.device] = {}

    # Loading

    @classmethod
    def default_variables(cls) -> dict[str, str]:
        """What the environment should hold before the backend loads, unless it says otherwise."""
        variables = dict(cls.environment)
        if "torch" in sys.modules:
            return variables
        if cls.fallback_variable and not state.settings.strict:
            variables[cls.fallback_variable] = "1"
        # A broken plugin stops torch from importing, and a sound one takes the host device's slot.
        plugins = (vendor.plugin for vendor in Backend.__subclasses__())
        if cls.uses_host_memory and any(map(installed.is_installed, plugins)):
            variables["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
        return variables

    def load(self) -> None:
        """Import the plugin if need be. The runtime is not started."""
        if self.plugin and not self._find_module():
            try:
                importlib.import_module(self.plugin)
            except Exception as error:
                raise self.unusable(
                    f"importing {self.plugin} failed ({type(error).__name__}: {error})"
                ) from error
        self.module: Any = self._find_module() or self._plugin_as_module()
        if self.module is None:
            raise self.unusable(
                f"{self.plugin or 'torch'} did not register torch.{self.device_type}"
            )
        alias = f"torch.{self.device_type}"  # torch_musa sets only the attribute
        if self._find_module() and alias not in sys.modules:
            sys.modules[alias] = self.module
            ledger.on_undo(functools.partial(_forget_module, alias))
        if self.fills_in_index is None:
            self.fills_in_index = hasattr(self.module, "current_device")
        self.loaded = True

    def idle_answers(self) -> dict[str, Any]:
        """The plugin's functions that start its runtime needlessly, and what to say until then."""
        return {}

    def refusals(self) -> dict[str, tuple[torch.dtype, ...]]:
        """By operator, the dtypes of its first argument that CUDA takes and this device refuses."""
        return {}

    def _find_module(self) -> Any:
        return vars(importlib.import_module("torch")).get(self.device_type)

    def _plugin_as_module(self) -> Any:
        """For a device type that torch knows, such as XLA's, a plugin need register no module."""
        plugin = sys.modules.get(self.plugin or "")
        try:
            torch.device(self.device_type)
        except RuntimeError:
            return None
        return plugin if hasattr(plugin, "device_count") else None

    def unusable(self, cause: str) -> BackendError:
        return BackendError(
            f"cudashim cannot use the {self.name} backend: {cause}. "
            "Run `cudashim doctor` for details, or pass --backend cpu to run on the CPU."
        )

    def is_known_to(self, module: str) -> bool:
        """Whether a module supports this backend itself, and so must see the real device."""
        home = getattr(self.module, "__name__", "").partition(".")[0] if self.loaded else ""
        if views.within(module, tuple(filter(None, (self.plugin, home, *self.own_packages)))):
            return True
        package = packages.find(module)
        if package is None or self.device_type not in package.native_on:
            return False
        since = self.libraries_since.get(package.module)
        return since is None or not installed.is_older(package.module, since)

    def describe(self) -> str:
        return self.name

    def declares(self, name: str) -> bool:
        return name in f"{_USUAL} {self.extras}".split() and name not in self.lacks.split()

    def offers(self, name: str) -> bool:
        """Whether the device's module has `name`."""
        if not self.loaded:
            return self.declares(name)
        return name not in self.lacks.split() and hasattr(self.module, name)

    def call(self, name: str, index: int, *leading: Any) -> Any:
        """Call a function of the device's module for one device, however that function takes it."""
        function = getattr(self.module, name)
        if _positional_count(function) > len(leading):
            return function(*leading, self.device(index).index)
        with self.on_device(index):
            return function(*leading)

    # Devices

    @property
    def started(self) -> bool:
        """Whether this process has fixed its choice of devices, and can use them."""
        if not self.loaded:
            return self._choice is not None
        if getattr(self.module, "_is_in_bad_fork", bool)():
            return False
        if self._choice is not None or self._count is not None:
            return True
        return bool(getattr(self.module, "is_initialized", bool)())

    def has_only_counted(self) -> bool:
        """Whether the runtime has fixed its cards for no more than `torch.cuda.device_count()`."""
        return self._count is not None and self._choice is None

    def is_initialized(self) -> bool:
        return bool(self.module.is_initialized()) if self.offers("is_initialized") else self.started

    def real_count(self) -> int:
        if hasattr(self.module, "is_available") and not self.module.is_available():
            return 0
        return int(getattr(self.module, "device_count", lambda: 1)())

    def _runtimes_count(self) -> int:
        if self._count is None:
            self._count = self.real_count()
        return self._count

    def chosen(self) -> Choice:
        """The cards that the program may use. The first call fixes them."""
        if self._choice is None:
            self._choice = selection.choose(self, self._runtimes_count)
        if self._choice.refused and not self._choice.cards:
            raise BackendError(f"cudashim cannot use cuda:0: {self._choice.refusal}")
        return self._choice

    def device_count(self) -> int:
        """How many devices can be used."""
        return len(self.chosen().cards)

    def count_without_starting(self) -> int:
        """How many devices the program has named. As on CUDA, the choice stays open."""
        ask = getattr(self.module, self.driver_count, None) if self.driver_count else None
        count = -1 if self.started or ask is None else ask()
        choice = self._choice or selection.choose(
            self, self._runtimes_count if count < 0 else lambda: count
        )
        return len(choice.cards) + choice.refused

    @classmethod
    def usable_ids(cls) -> list[str] | None:
        """What to list in the visibility variable for torch's devices, if not 0, 1, 2 and so on."""
        return None

    def check_index(self, index: int | None) -> None:
        cards, refused, refusal = self.chosen()
        count = len(cards)
        if count == 0:
            raise RuntimeError(f"No CUDA GPUs are available{refusal and '. '}{refusal}")
        if index is not None and count <= index < count + refused:
            raise BackendError(f"cudashim cannot use cuda:{index}: {refusal}")
        if index is not None and not 0 <= index < count:
            advice = " Pass --devices for more." if self.uses_host_memory else ""
            raise RuntimeError(
                f"CUDA error: invalid device ordinal. cuda:{index} was asked for, "
                f"and {self.name} shows {count} device{'s' * (count != 1)}.{advice}"
            )

    def claim(self, index: int | None) -> None:
        """Work is about to be placed on this device."""
        self.check_index(index)

    def device(self, index: int | None) -> torch.device:
        if index is None and self.loaded and not self.fills_in_index:
            index = 0
        if index not in self._devices:
            self._devices[index] = torch.device(
                self.device_type if index is None else f"{self.device_type}:{index}"
            )
        return self._devices[index]

    def index_of(self, device: torch.device) -> int | None:
        return device.index

    def current_device(self) -> int:
        return int(self.module.current_device()) if hasattr(self.module, "current_device") else 0

    def set_device(self, index: int) -> None:
        if hasattr(self.module, "set_device"):
            self.module.set_device(index)
        elif index != self.current_device():
            raise self.unusable(
                f"torch.{self.device_type} has no set_device, so only device 0 can be current"
            )

    @contextlib.contextmanager
    def on_device(self, index: int) -> Iterator[None]:
        previous = self.current_device()
        if index != previous:
            self.set_device(index)
        try:
            yield
        finally:
            if index != previous:
                self.set_device(previous)

    def synchronize(self, index: int) -> None:
        if hasattr(self.module, "synchronize"):
            self.call("synchronize", index)
        else:
            # A read waits for the work that was queued before it.
            torch.zeros(1, device=self.device(index)).cpu()

    def has_collectives(self, library: str) -> bool:
        """Whether a library that the backend or torch names for the device is really there."""
        return True

    def has_markers(self) -> bool:
        return self.markers is not None

    def kernel_count(self) -> int | None:
        counter = getattr(self.module, "kernel_count", None) if self.loaded else None
        return counter() if counter else None

    # Facts about a device

    def properties(self, index: int) -> dict[str, Any]:
        """What the vendor reports, under CUDA's field names. Absent fields become nominal."""
        reported = None
        if self.offers("get_device_properties"):
            reported = self.call("get_device_properties", index)
        fields = (
            "name",
            "total_memory",
            "multi_processor_count",
            "L2_cache_size",
            "is_integrated",
            "uuid",
        )
        facts = {
            field: value
            for field in fields
            if (value := getattr(reported, field, None)) is not None
        }
        if "name" not in facts and self.offers("get_device_name"):
            facts["name"] = self.call("get_device_name", index)
        if "total_memory" not in facts and self.offers("mem_get_info"):
            facts["total_memory"] = self.mem_get_info(index)[1]
        return facts

    def supports_dtype(self, dtype: torch.dtype, index: int) -> bool:
        """Ask the backend, or probe with zero elements: a full device must still answer."""
        if dtype in (torch.float64, torch.complex128) and self.float64 is not None:
            return self.float64
        if dtype is torch.bfloat16 and self.offers("is_bf16_supported"):
            with self.on_device(index):
                return bool(self.module.is_bf16_supported())
        make = private.VariableFunctions.empty  # torch.empty would narrow the dtype
        make(0, dtype=torch.uint8, device=self.device(index))  # an unreachable device raises here
        try:
            with private.DisableTorchDispatch():
                if self.plugin and self.visibility is None and dtype.is_floating_point:
                    # A plugin that we know nothing of may allocate what it cannot compute in.
                    one = make(1, 1, dtype=dtype, device=self.device(index)).fill_(1)
                    one.add(one).mm(one)
                return make(0, dtype=dtype, device=self.device(index)).dtype is dtype
        except torch.OutOfMemoryError:
            return True  # it got as far as allocating
        except (TypeError, RuntimeError):
            return False

    def has_float64(self) -> bool:
        if self.float64 is None and self.loaded and self.device_count():
            self.float64 = all(
                self.supports_dtype(torch.float64, index) for index in range(self.device_count())
            )
        return self.float64 is not False

    def can_pin(self) -> bool:
        if self.pins_memory is None and self.loaded and self.device_count():
            try:
                probe = private.VariableFunctions.empty(1, device="cpu", pin_memory=True)
                self.pins_memory = private.TensorBase.is_pinned(probe)
            except RuntimeError:
                self.pins_memory = False
        return self.pins_memory is not False

    def has_storages(self) -> bool:
        """False for a lazy device such as XLA's, whose tensors have no memory behind them."""
        if self.lazy_tensors is None and self.loaded and self.device_count():
            probe = private.VariableFunctions.empty(0, device=self.device(self.current_device()))
            self.lazy_tensors = private.is_functional_tensor(probe) or not private.has_storage(
                probe
            )
        return not self.lazy_tensors

    def autocast_dtypes(self) -> list[torch.dtype]:
        if hasattr(self.module, "get_amp_supported_dtype"):
            return list(self.module.get_amp_supported_dtype())
        in_tree = self.device_type != private.get_privateuse1_backend_name()
        if in_tree and torch.amp.is_autocast_available(self.device_type):
            return [torch.float16, torch.bfloat16]
        return []

    # Memory

    def memory_stats(self, index: int) -> dict[str, int]:
        """The vendor's figures under CUDA's keys. A figure that it does not keep is left out."""
        stats = dict(self.call("memory_stats", index)) if self.offers("memory_stats") else {}
        for key, function in (
            ("allocated_bytes.all.current", "memory_allocated"),
            ("allocated_bytes.all.peak", "max_memory_allocated"),
            ("reserved_bytes.all.current", "memory_reserved"),
            ("reserved_bytes.all.peak", "max_memory_reserved"),
        ):
            if key not in stats and self.offers(function):
                stats[key] = int(self.call(function, index))
        return stats

    def mem_get_info(self, index: int) -> tuple[int, int]:
        free, total = self.call("mem_get_info", index)
        return int(free), int(total)

    def reset_peaks(self, index: int) -> None:
        if self.offers("reset_peak_memory_stats"):
            self.call("reset_peak_memory_stats", index)

    # Random numbers

    def default_generators(self) -> tuple[Any, ...]:
        return tuple(self.module.default_generators)

    def manual_seed(self, seed: int, every_device: bool) -> None:
        has_only_that = not hasattr(self.module, "manual_seed")
        if (every_device or has_only_that) and hasattr(self.module, "manual_seed_all"):
            self.module.manual_seed_all(seed)
        else:
            self.module.manual_seed(seed)

    def get_rng_state(self, index: int) -> torch.Tensor:
        return self.call("get_rng_state", index)  # type: ignore[no-any-return]

    def set_rng_state(self, new_state: torch.Tensor, index: int) -> None:
        self.call("set_rng_state", index, new_state)


def _forget_module(name: str) -> None:
    sys.modules.pop(name, None)


@functools.cache
def _positional_count(function: Callable[..., Any]) -> int:
    import inspect

    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # defined in C; those take the device
        return 99
    return sum(99 if p.kind is p.VAR_POSITIONAL else p.kind < p.VAR_POSITIONAL for p in parameters)


def below_torch(path: str) -> Any:
    """Follow a dotted path from `torch`. None if this version of the plugin lacks it."""
    found: Any = torch
    for name in path.split("."):
        found = getattr(found, name, None)
    return found
