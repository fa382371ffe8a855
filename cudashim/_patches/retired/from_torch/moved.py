"""torch's modules and private names that have moved or gone, and that programs import."""

from __future__ import annotations

import collections.abc
import io
import itertools
import math
import queue
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

import torch

from ..records import Gone, Module, Name, Retired, contents_of, given, living_at, moved

_STRING_CLASSES = (str, bytes)


def with_metaclass(meta: type, *bases: type) -> type:
    """A base class that gives its subclass this metaclass and these bases, and then drops out."""

    class Placeholder(meta):  # type: ignore[misc, valid-type]
        def __new__(cls, name: str, ignored: Any, members: dict[str, Any]) -> Any:
            return meta(name, bases, members)

        @classmethod
        def __prepare__(cls, name: str, ignored: Any) -> Any:
            return meta.__prepare__(name, bases)

    return type.__new__(Placeholder, "temporary_class", (), {})


def raise_from(value: BaseException, from_value: BaseException | None) -> NoReturn:
    raise value from from_value


def _six() -> dict[str, Any]:
    """Every name that some 1.x release had there."""
    return {
        "inf": math.inf,
        "nan": math.nan,
        "string_classes": _STRING_CLASSES,
        "int_classes": int,
        "container_abcs": collections.abc,
        "FileNotFoundError": FileNotFoundError,
        "StringIO": io.StringIO,
        "builtins": __import__("builtins"),
        "queue": queue,
        "imap": map,
        "exec_": exec,
        "PY2": False,
        "PY3": True,
        "PY37": True,
        "with_metaclass": with_metaclass,
        "raise_from": raise_from,
        "istuple": lambda obj: isinstance(obj, tuple),
        "bind_method": lambda fn, obj, obj_type: types.MethodType(fn, obj),
        "get_function_from_type": lambda cls, name: getattr(cls, name, None),
    }


def _accumulate(iterable: Iterable[Any], fn: Callable[..., Any] | None = None) -> Iterator[Any]:
    return itertools.accumulate(iterable, fn)


def zero_gradients(x: Any) -> None:
    if isinstance(x, torch.Tensor):
        if x.grad is not None:
            x.grad.detach_().zero_()
    elif isinstance(x, collections.abc.Iterable):
        for item in x:
            zero_gradients(item)


def _linear_with_bias() -> type:
    class _LinearWithBias(torch.nn.Linear):
        def __init__(self, in_features: int, out_features: int) -> None:
            super().__init__(in_features, out_features, bias=True)

    return living_at("torch.nn.modules.linear", _LinearWithBias)  # type: ignore[no-any-return]


def _set_deterministic(d: bool) -> None:
    torch.use_deterministic_algorithms(d)


_DATA = "torch.utils.data"
_HAD_SIX_NAMES = {
    "container_abcs": ("torch.nn.modules.utils", f"{_DATA}._utils.collate"),
    "int_classes": (f"{_DATA}._utils.collate",),
    "_int_classes": (f"{_DATA}.sampler",),
    "string_classes": (f"{_DATA}._utils.collate", f"{_DATA}.dataloader"),
}
# transformers 3 and 4.0 import it, to filter the warning out.
_SAVE_STATE_WARNING = (
    "Please also save or load the state of the optimizer when saving or loading the scheduler."
)
_ONE_CARD = "Give each process one card, and call the collective without `_multigpu`."
RETIRED: list[Retired] = [
    Module("torch._six", "torch 2.0", _six),
    Module("torch.tensor", "torch 1.9", lambda: {"Tensor": torch.Tensor}),
    Module("torch._overrides", "torch 1.7", lambda: contents_of("torch.overrides")),
    *(
        given(f"{module}:{name}", "torch 2.0" if "string" in name else "torch 1.9", value)
        for name, modules in _HAD_SIX_NAMES.items()
        for value in [_six()[name.lstrip("_")]]
        for module in modules
    ),
    given("torch._utils:_accumulate", "torch 2.3", _accumulate),
    given(f"{_DATA}.dataset:_accumulate", "torch 2.3", _accumulate),
    given("torch.autograd.gradcheck:zero_gradients", "torch 1.9", zero_gradients),
    Name("torch.nn.modules.linear:_LinearWithBias", "torch 1.9", _linear_with_bias),
    given("torch.nn.modules.module:ModuleAttributeError", "torch 1.8", AttributeError),
    moved("torch.hub:_download_url_to_file", "torch 1.12", "torch.hub:download_url_to_file"),
    moved(
        "torch.utils.model_zoo:_download_url_to_file", "torch 1.1", "torch.hub:download_url_to_file"
    ),
    moved("torch.utils.model_zoo:HASH_REGEX", "torch 1.1", "torch.hub:HASH_REGEX"),
    moved("torch.utils.model_zoo:urlparse", "torch 1.1", "urllib.parse:urlparse"),
    moved("torch.optim.sgd:required", "torch 2.2", "torch.optim.optimizer:required"),
    given("torch.optim.lr_scheduler:SAVE_STATE_WARNING", "torch 1.8", _SAVE_STATE_WARNING),
    moved("torch.nn.functional:_pad", "torch 1.12", "torch.nn.functional:pad"),
    moved(
        "torch.cuda.amp.grad_scaler:_MultiDeviceReplicator",
        "torch 2.3",
        "torch.amp.grad_scaler:_MultiDeviceReplicator",
    ),
    moved(
        "torch.cuda.amp.grad_scaler:_refresh_per_optimizer_state",
        "torch 2.3",
        "torch.amp.grad_scaler:_refresh_per_optimizer_state",
    ),
    given("torch:set_deterministic", "torch 1.10", _set_deterministic),
    moved("torch:is_deterministic", "torch 1.10", "torch:are_deterministic_algorithms_enabled"),
    Gone(
        "torch.utils.ffi",
        "torch 1.0",
        "Its C extensions need TH. Use the repository's branch for torch 1.0, or torchvision.ops.",
    ),
    Gone("torch.legacy", "torch 1.0", "Port the model to torch.nn."),
    Gone(
        "torch.utils.serialization:load_lua",
        "torch 1.0",
        "Read Lua files with the torchfile package.",
    ),
    Gone("torch._thnn", "torch 1.3", "Call torch.nn.functional."),
    *(
        Gone(f"torch.distributed:{name}_multigpu", "torch 2.2", _ONE_CARD)
        for name in ("all_gather", "all_reduce", "broadcast", "reduce", "reduce_scatter")
    ),
]
