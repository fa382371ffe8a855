"""Every function that makes a tensor and takes a device, found from the operator schemas."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ..._core import devices, hot_paths, private, speedups, state, usage, views
from ..._core.hot_paths import Path
from ..._core.registry import Patch, Record
from ..._core.wrappers import Args, Kwargs, Wrapper, converting
from ..._ops import host_route
from ..._ops.float64 import operators
from . import hints, pinning, placement

# This set is cached at its first call, and must hold the functions that C code hands to modes.
_CONSTRUCTORS = private.device_constructors()

_WITHOUT_SCHEMA = (
    "torch:asarray",
    "torch:Tensor.new",
    "torch:Tensor.new_tensor",
    "torch:as_tensor",
    "torch:tensor",
)
_NOT_FACTORIES = ("to", "eq", "ne", "device", "Generator", "pin_memory", "is_pinned", "_pin_memory")
_TAKE_DATA = ("tensor", "as_tensor", "asarray")
_MAKE_NO_FLOATS = ("randint", "randperm", "tri", "arange", "full", "_")


def _from_schemas() -> tuple[set[str], set[str]]:
    """The operators that take a device, and those of them that draw random numbers."""
    with_device: set[str] = set()
    with_generator = {"rand_like", "randn_like", "randint_like"}  # older torch gives them none
    for schema in private.jit_get_all_schemas():
        text = str(schema)
        if "Device" in text:
            with_device.add(schema.name)
            if "Generator? generator" in text:
                with_generator.add(schema.name[6:])
    return with_device, with_generator


OPERATORS_WITH_DEVICE, RANDOM = _from_schemas()


def _targets() -> list[str]:
    found = set(_WITHOUT_SCHEMA)
    names = {name[6:] for name in OPERATORS_WITH_DEVICE if name.startswith("aten::")}
    for name in names.difference(_NOT_FACTORIES):
        if callable(vars(torch).get(name)):
            found.add(f"torch:{name}")
        if hasattr(torch.Tensor, name):
            found.add(f"torch:Tensor.{name}")
        if name.startswith("fft_"):
            found.add(f"torch.fft:{name[4:]}")
    return sorted(found)


def _dtype_of_source(args: Args) -> Any:
    source = args[0] if args else None
    dtype = getattr(source, "dtype", None)
    if isinstance(dtype, torch.dtype):
        return dtype
    if dtype is not None:
        return getattr(torch, str(dtype), None)  # NumPy's
    if type(source) is float:
        return torch.get_default_dtype()
    if isinstance(source, (list, tuple)):
        return private.VariableFunctions.as_tensor(source, device="meta").dtype
    return None


def _destination(args: Args, kwargs: Kwargs) -> Any:
    device = kwargs.get("device")
    if device is None and args and isinstance(args[0], torch.Tensor):
        return args[0].device
    return device


class Factory:
    """One wrapped function. For a method, `args` begin with the tensor."""

    def __init__(self, original: Any, patch: Patch) -> None:
        self.original, self.patch = original, patch
        self.name = name = patch.target.replace(":", ".").rpartition(".")[2]
        self.is_constructor = original in _CONSTRUCTORS
        self.has_source = name in _TAKE_DATA or name.endswith("_like") or name.startswith("new")
        self.reads_data = name in (*_TAKE_DATA, "new", "new_tensor") or name.startswith("sparse")
        self.implied_dtype: Callable[[Args], Any] = lambda args: torch.get_default_dtype()
        if self.has_source:
            self.implied_dtype = _dtype_of_source
        elif name.startswith("sparse"):  # the values follow one or two tensors of indices
            self.implied_dtype = lambda args: _dtype_of_source(args[1 if "coo" in name else 2 :])
        elif name.startswith(_MAKE_NO_FLOATS):
            self.implied_dtype = lambda args: None

    def choose_path(self) -> Path:
        if placement.may_hurry() and not placement.defaults_in_use:
            return fast_path(self)

        def call(*args: Any, **kwargs: Any) -> Any:
            if kwargs or placement.defaults_in_use:
                return self.carefully(args, kwargs)
            return self.original(*args)

        return call

    def carefully(self, args: Args, kwargs: Kwargs) -> Any:
        if not views.redirecting():
            return self.original(*args, **kwargs)
        asked = kwargs.get("device")
        if asked is None and placement.defaults_in_use:
            asked = self._default_device(args, kwargs)
        device = devices.translate(asked)
        for_gpu = device is not asked
        if for_gpu:
            usage.account(self.patch)
        if device is not None:
            kwargs["device"] = device
        if "memory_format" in kwargs and hints.refused_layout(kwargs, _destination(args, kwargs)):
            kwargs = hints.without_layout(kwargs)
        if kwargs.get("pin_memory") and pinning.is_emulated():
            return pinning.mark_pinned(self.original(*args, **{**kwargs, "pin_memory": False}))
        return make(self, args, kwargs, for_gpu)

    def _default_device(self, args: Args, kwargs: Kwargs) -> Any:
        """The device that torch would use on CUDA for a call that names none, if it is a GPU."""
        if self.is_constructor:
            for position in reversed(range(private.len_torch_function_stack())):
                mode = private.get_function_stack_at(position)
                if isinstance(mode, private.DeviceContext):
                    return mode.device
        if not placement.default_type_on_device or kwargs.get("out") is not None:
            return None
        if self.name in _TAKE_DATA or self.name == "normal" or "sparse" in self.name:
            follows = not any(isinstance(v, torch.Tensor) for v in (*args, *kwargs.values()))
        else:
            follows = self.is_constructor
        return "cuda" if follows else None


def fast_path(factory: Factory) -> Path:
    """Renames a device that has been seen before, and leaves all else to the careful path."""
    original, carefully, implied_dtype = factory.original, factory.carefully, factory.implied_dtype
    routes, open_blocks, doubtful = devices.routes, views.open_blocks, placement.doubtful_dtypes()
    layouts = () if state.bound().has_channels_last else hints.LAYOUTS

    def call(*args: Any, **kwargs: Any) -> Any:
        if not kwargs:
            return original(*args)
        if open_blocks or "pin_memory" in kwargs or kwargs.get("memory_format") in layouts:
            return carefully(args, kwargs)
        device = kwargs.get("device")
        if doubtful and device != "cpu":
            if (kwargs.get("dtype") or (device is not None and implied_dtype(args))) in doubtful:
                return carefully(args, kwargs)
        try:
            target = routes[type(device)][device]
        except KeyError:
            return carefully(args, kwargs)
        if target is not None:
            kwargs["device"] = target
        return original(*args, **kwargs)

    plain_options: dict[str, speedups.Routes] = {
        "dtype": {torch.dtype: placement.plain_casts(doubtful)},
        "memory_format": {torch.memory_format: {torch.preserve_format: None}},
        "requires_grad": {bool: {True: None, False: None}},
    }
    # A dtype may follow a source, which only `call` looks at.
    implied = None if factory.has_source or factory.reads_data else torch.get_default_dtype
    return speedups.factory(original, call, routes, doubtful, plain_options, implied)


def make(factory: Factory, args: Args, kwargs: Kwargs, for_gpu: bool) -> Any:
    """Call a factory whose device has been translated."""
    where = _destination(args, kwargs)
    if state.backend is None or where is None or not placement.doubtful_dtypes():
        return factory.original(*args, **kwargs)
    dtype = kwargs.get("dtype") or factory.implied_dtype(args)
    if not placement.lacks(where, dtype):
        return factory.original(*args, **kwargs)
    if placement.keeps_exact():
        return _make_exactly(factory, args, kwargs, where)
    # torch's own code may rely on the width that it asked for, and gets the backend's own error.
    if for_gpu or views.frame_is_legacy(views.outside_caller()):
        kwargs["dtype"] = placement.narrow(factory.patch.name, dtype)
    return factory.original(*args, **kwargs)


def _make_exactly(factory: Factory, args: Args, kwargs: Kwargs, device: torch.device) -> Any:
    """Make float64 for a device that has none."""
    is_converted = factory.name in _TAKE_DATA and args and isinstance(args[0], torch.Tensor)
    if is_converted or not factory.reads_data:
        with operators.exactly():
            return factory.original(*args, **kwargs)
    # These read their data with every dispatch mode switched off, so they are given the host.
    args = host_route.map_tensors(torch.Tensor.cpu, args) if "sparse" in factory.name else args
    requires_grad = kwargs.pop("requires_grad", False)
    with private.DisableTorchFunction():
        made = factory.original(*args, **{**kwargs, "device": "cpu"})
    with operators.exactly():
        made = host_route.move(made, device)
    return made.requires_grad_() if requires_grad else made


def _wrap(original: Any, patch: Patch) -> Wrapper:
    return hot_paths.wrap(original, patch, Factory(original, patch).choose_path)


_TRANSLATING = converting("device", devices.translate)
PATCHES: list[Record] = [
    *(Patch(target, _wrap) for target in _targets()),
    Patch("torch.nested:nested_tensor", _TRANSLATING),
    Patch("torch.nested:as_nested_tensor", _TRANSLATING),
    Patch("torch:Tensor._make_wrapper_subclass", converting("device", devices.rename, position=8)),
]
