"""Dynamo answers device questions itself, so it must be told what eager code would hear.

The hooks go on when Dynamo is imported, or at once if it already is. Nothing here imports it.
"""

from __future__ import annotations

import sys
import types
from pathlib import Path
from typing import Any, NoReturn

import torch

from ..._core import devices, ledger, private, state, views
from ..._core.registry import Hook, Patch, Record
from ..._core.wrappers import (
    Args,
    Kwargs,
    ModuleValue,
    StandInType,
    is_wrapper,
    wrap_always,
)
from ..cuda import streams
from ..tensors import legacy_types, reads


class _Circumstances:
    """What compiled answers depend on besides their inputs. Dynamo guards on these attributes."""

    @property
    def redirecting(self) -> bool:
        return views.redirecting()

    @property
    def current_device(self) -> int:
        return state.backend.current_device() if state.backend else 0


circumstances = _Circumstances()


def guard(tx: Any, attribute: str) -> None:
    from torch._dynamo.guards import GuardBuilder, install_guard
    from torch._dynamo.source import AttrSource

    source = AttrSource(AttrSource(tx.import_source(__name__), "circumstances"), attribute)
    install_guard(source.make_guard(GuardBuilder.CONSTANT_MATCH))


def is_legacy(tx: Any) -> bool:
    if not views.module_is_legacy(views.module_of(tx.f_globals)):
        return False
    guard(tx, "redirecting")
    return views.redirecting()


def build(tx: Any, value: Any) -> Any:
    from torch._dynamo.variables import VariableTracker

    return VariableTracker.build(tx, value)


def _tensor_answer(show: Any) -> Any:
    def answer(wrapped: Any, tensor: Any, args: Args, kwargs: Kwargs) -> Any:
        real = tensor.device
        if (
            state.patched
            and real is not None
            and devices.is_on_backend(real)
            and is_legacy(args[0])
        ):
            return build(args[0], show(devices.show(real)))
        return wrapped(*args, **kwargs)

    return wrap_always(answer)


def _tensor_method(wrapped: Any, tensor: Any, args: Args, kwargs: Kwargs) -> Any:
    tx, name, values, options = (*args, *kwargs.values())
    if not state.patched:
        return wrapped(*args, **kwargs)
    if name == "cuda" and not values and "device" not in options:
        options = {**options, "device": build(tx, "cuda")}
    if name in ("to", "cuda") and values:
        values = [_with_index(tx, values[0]), *values[1:]]
    if name != "type":
        return wrapped(tx, name, values, _with_indexed_device(tx, options))
    wanted = values[0] if values else options.get("dtype")
    if wanted is None:
        result = wrapped(*args, **kwargs)
        if not is_legacy(tx):
            return result
        return build(tx, reads.shown_type_name(result.as_python_constant()))
    dtype = legacy_types.cuda_dtype(_value_of(wanted))
    if dtype is None:
        return wrapped(*args, **kwargs)
    device = tensor.device if devices.is_on_backend(tensor.device) else "cuda"
    return wrapped(tx, "to", [_with_index(tx, build(tx, device)), build(tx, dtype)], {})


def _with_index(tx: Any, device: Any) -> Any:
    """Pin "the current device" down: later stages drop device switches, and cache by name."""
    value = _value_of(device)
    if not isinstance(value, (str, torch.device)) or not views.redirecting() or ":" in str(value):
        return device
    if str(value) != "cuda" and (state.backend is None or str(value) != state.backend.device_type):
        return device
    if state.bound().device_count() > 1:
        guard(tx, "current_device")
    return build(tx, state.bound().device(circumstances.current_device))


def _with_indexed_device(tx: Any, options: dict[str, Any]) -> dict[str, Any]:
    if "device" not in options:
        return options
    return {**options, "device": _with_index(tx, options["device"])}


def _value_of(variable: Any) -> Any:
    variable = variable.realize()
    fields = vars(variable)
    return fields["fn"] if "fn" in fields else fields.get("value")


def _constants(values: Any, options: Any) -> tuple[list[Any], dict[str, Any]]:
    return [v.as_python_constant() for v in values], {
        k: v.as_python_constant() for k, v in options.items()
    }


def _break_graph(what: str) -> NoReturn:
    from torch._dynamo.exc import Unsupported

    raise Unsupported(
        f"cudashim runs {what} outside the graph. Move the call out of the compiled function."
    )


def _call_function(wrapped: Any, tx: Any, args: Args, kwargs: Kwargs) -> Any:
    function, values, options = args
    target = _value_of(function) if state.patched else None
    if is_wrapper(target) or isinstance(target, (type, types.BuiltinFunctionType)):
        redirected = _redirect_call(tx, target, values, options)
        if isinstance(redirected, tuple):
            function, values, options = redirected
        elif redirected is not None:
            return tx.push(redirected)
        if not isinstance(_value_of(function), type):
            options = _with_indexed_device(tx, options)
    return wrapped(function, values, options)


def _redirect_call(tx: Any, target: Any, values: list[Any], options: dict[str, Any]) -> Any:
    """The result, another call to make as (function, args, kwargs), or None to leave it alone."""
    if target is isinstance and len(values) == 2:
        return _is_instance(tx, *values)
    if target is torch.device and len(values) == 1 and not options:
        if values[0].python_type() is int and is_legacy(tx):
            return build(tx, torch.device("cuda", values[0].as_python_constant()))
    if target is torch.cuda.device or target is torch.cuda.device_of:
        return _device_context(tx, next(iter((*values, *options.values()))).realize())
    if isinstance(target, legacy_types.CudaTensorType):
        return _legacy_constructor(tx, target, values, options)
    is_ours = isinstance(target, StandInType) or (
        is_wrapper(target) and target._self_legacy is not None
    )
    if not is_ours or not is_legacy(tx):
        return None
    patch = getattr(target, "_self_patch", None)
    if patch is not None and patch.constant:
        guard(tx, "current_device")
        plain_values, plain_options = _constants(values, options)
        answer = target._self_legacy(*plain_values, **plain_options)
        return _properties(tx, answer) if patch.target.endswith("properties") else build(tx, answer)
    if patch is not None and patch.target.endswith(":synchronize"):
        return _synchronize(tx, next(iter((*values, *options.values())), None))
    return _break_graph(patch.name if patch else target.__name__)


def _synchronize(tx: Any, device: Any) -> Any:
    from torch._dynamo.variables import TorchInGraphFunctionVariable

    backend = state.bound()
    guard(tx, "current_device")
    real = backend.device(devices.existing_index(device and device.as_python_constant()))
    return TorchInGraphFunctionVariable(torch.accelerator.synchronize), [build(tx, real)], {}


def _properties(tx: Any, properties: Any) -> Any:
    import collections

    from torch._dynamo.variables import ConstantVariable

    class Constant(ConstantVariable):
        def __init__(self, value: Any) -> None:
            super().__init__(None)
            self.value = value

    fields = vars(properties)
    kind = collections.namedtuple("DeviceProperties", fields)  # type: ignore[misc]
    return Constant(kind(**fields))


def _types_in(variable: Any) -> list[Any]:
    """The variables for each class in isinstance's second argument."""
    from torch._dynamo.variables import TupleVariable

    variable = variable.realize()
    if isinstance(variable, TupleVariable):
        return [kind for item in variable.items for kind in _types_in(item)]
    return [variable]


def _is_instance(tx: Any, variable: Any, classes: Any) -> Any:
    from torch._dynamo.variables import BuiltinVariable, TupleVariable

    kinds = _types_in(classes)
    ours = [kind for kind in kinds if isinstance(_value_of(kind), legacy_types.CudaTensorType)]
    if not ours:
        return None
    variable = variable.realize()
    real = vars(variable).get("device")
    if isinstance(real, torch.device) and devices.is_on_backend(real) and is_legacy(tx):
        if any(_value_of(kind).dtype is variable.dtype for kind in ours):
            return build(tx, True)
    others = [kind for kind in kinds if not any(kind is other for other in ours)]
    if not others:
        return build(tx, False)
    return BuiltinVariable(isinstance), [variable, TupleVariable(others)], {}


def _legacy_constructor(tx: Any, target: Any, values: list[Any], options: dict[str, Any]) -> Any:
    from torch._dynamo.variables import TorchInGraphFunctionVariable

    is_data = len(values) == 1 and values[0].python_type() in (list, tuple)
    if not values or not (
        is_data or all(value.python_type() in (int, torch.SymInt, torch.Size) for value in values)
    ):
        _break_graph(f"torch.cuda.{target.__name__}")
    options = {"device": build(tx, "cuda"), **options, "dtype": build(tx, target.dtype)}
    return TorchInGraphFunctionVariable(torch.tensor if is_data else torch.empty), values, options


def _device_context(tx: Any, variable: Any) -> Any:
    from torch._dynamo.variables.ctx_manager import NullContextVariable

    if not views.redirecting():
        return None
    guard(tx, "current_device")
    device = (
        vars(variable)["device"] if "device" in vars(variable) else variable.as_python_constant()
    )
    index = -1 if str(device) == "cpu" else devices.index_of(device)
    if index < 0 or index == circumstances.current_device:
        return NullContextVariable()
    switch = getattr(
        sys.modules["torch._dynamo.variables.ctx_manager"], "AcceleratorDeviceIndexVariable", None
    )
    if switch is None:
        _break_graph("torch.cuda.device for another device")
    return switch.create(tx, index)


def _load_attribute(wrapped: Any, tx: Any, args: Args, kwargs: Kwargs) -> Any:
    name = str(getattr(args[0], "argval", args[0]))
    method: Any = vars(torch.Tensor).get(name)
    if (
        is_wrapper(method)
        and isinstance(method.__wrapped__, types.FunctionType)
        and name in vars(private.TensorBase)
    ):
        # A plugin has put a Python function in a builtin's place, and Dynamo cannot see through
        # our wrapper of it.
        from torch._dynamo.variables import GetAttrVariable, TensorVariable

        if isinstance(tx.stack[-1].realize(), TensorVariable):
            return tx.push(GetAttrVariable(tx.pop().realize(), name))
    # Dynamo would read torch.version.cuda with its own, native, view.
    if state.patched and name in ("cuda", "hip") and _value_of(tx.stack[-1]) is torch.version:
        value = next(vars(kind)[name] for kind in type(torch.version).__mro__ if name in vars(kind))
        if isinstance(value, ModuleValue) and is_legacy(tx):
            tx.pop()
            return tx.push(build(tx, value.legacy_value()))
    return wrapped(*args, **kwargs)


def _wrap_value(wrapped: Any, builder: Any, args: Args, kwargs: Kwargs) -> Any:
    """Dynamo would take our streams for CUDA's own, and lose their waits."""
    if state.patched and issubclass(
        type(args[0]), (streams.Stream, streams.Event, streams.StreamContext)
    ):
        _break_graph("streams and events")
    return wrapped(*args, **kwargs)


def _skip_our_frames(rules: types.ModuleType) -> None:
    """After a graph break, Dynamo would go on to compile the wrappers themselves."""
    # The stand-ins are part of the program's model, and are compiled with it.
    ours = Path(__file__).parents[2]
    skipped = [path.as_posix() for path in ours.iterdir() if path.name not in ("_provided", "_ops")]
    # These run below the dispatcher.
    below = "graph_recording.py graph_memory.py collectives batch_norm.py float64 host_route.py"
    skipped += [(ours / "_ops" / name).as_posix() for name in below.split()]

    def forget() -> None:
        rules.SKIP_DIRS[:] = [path for path in rules.SKIP_DIRS if path not in skipped]
        rules._recompile_re()

    rules.SKIP_DIRS.extend(skipped)
    rules._recompile_re()
    ledger.on_undo(forget)


_TENSOR = "torch._dynamo.variables.tensor:TensorVariable"
_TRANSLATOR = "torch._dynamo.symbolic_convert:InstructionTranslatorBase"
PATCHES: list[Record] = [
    Patch(f"{_TENSOR}.method_attr_device", _tensor_answer(lambda shown: shown)),
    Patch(f"{_TENSOR}.method_attr_is_cuda", _tensor_answer(lambda shown: True)),
    Patch(f"{_TENSOR}.call_method", wrap_always(_tensor_method)),
    Patch(f"{_TRANSLATOR}.call_function", wrap_always(_call_function)),
    Patch(f"{_TRANSLATOR}._load_attr", wrap_always(_load_attribute)),
    Patch("torch._dynamo.variables.builder:VariableBuilder._wrap", wrap_always(_wrap_value)),
    Hook("torch._dynamo.trace_rules", _skip_our_frames),
]
