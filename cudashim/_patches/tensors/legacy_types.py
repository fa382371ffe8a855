"""The torch.cuda.*Tensor classes, and Tensor.type()."""

from __future__ import annotations

from typing import Any

import torch

from ..._core import devices, state, usage, views
from ..._core.registry import Patch, Record, emulated
from ..._core.wrappers import Args, Kwargs, StandInType, argument, wrap_always
from ..records import PublicNames
from . import placement, reads

NAMES = {
    torch.float32: "FloatTensor",
    torch.float64: "DoubleTensor",
    torch.float16: "HalfTensor",
    torch.bfloat16: "BFloat16Tensor",
    torch.uint8: "ByteTensor",
    torch.int8: "CharTensor",
    torch.int16: "ShortTensor",
    torch.int32: "IntTensor",
    torch.int64: "LongTensor",
    torch.bool: "BoolTensor",
}
_DTYPES = {f"torch.cuda.{name}": dtype for dtype, name in NAMES.items()}


def cuda_dtype(tensor_type: Any) -> torch.dtype | None:
    """The dtype of a dense CUDA tensor type, given as a class or by name."""
    if isinstance(tensor_type, type):
        tensor_type = f"{tensor_type.__module__}.{tensor_type.__name__}"
    return _DTYPES.get(tensor_type) if isinstance(tensor_type, str) else None


def gpu_dtype(tensor_type: Any) -> torch.dtype | None:
    """As `cuda_dtype`, but `torch.Tensor` stands for the default tensor type."""
    if tensor_type is torch.Tensor and placement.default_type_on_device:
        return torch.get_default_dtype()
    return cuda_dtype(tensor_type)


def is_on_gpu(tensor: torch.Tensor) -> bool:
    return devices.is_on_backend(reads.real_device(tensor))


def device_of(tensor: torch.Tensor) -> torch.device:
    return devices.show(reads.real_device(tensor))


class CudaTensorType(StandInType):
    dtype: torch.dtype
    _patch: Patch

    def __instancecheck__(cls, instance: Any) -> bool:
        is_tensor = isinstance(instance, torch.Tensor)
        if (
            is_tensor
            and views.frame_is_legacy(views.caller())
            and device_of(instance).type == "cuda"
        ):
            return instance.dtype is cls.dtype and instance.layout is cls._original().layout
        return isinstance(instance, cls._original())

    def __call__(cls, *args: Any, device: Any = None, **kwargs: Any) -> torch.Tensor:
        if not views.redirecting():
            return cls._original()(
                *args, **kwargs, **({} if device is None else {"device": device})
            )  # type: ignore[no-any-return]
        usage.account(cls._patch)
        device = "cuda" if device is None else device
        if cls._original().is_sparse:
            staged = [value.cpu() if isinstance(value, torch.Tensor) else value for value in args]
            device = (
                device_of(args[0])
                if args and isinstance(args[0], torch.Tensor) and is_on_gpu(args[0])
                else device
            )
            return getattr(torch.sparse, cls.__name__)(*staged, **kwargs).cuda(device)  # type: ignore[no-any-return]
        if len(args) == 1 and isinstance(args[0], torch.Tensor):
            source = args[0]
            if (
                source.dtype is not cls.dtype
                or reads.real_device(source).type != state.bound().device_type
            ):
                found = reads.shown_type_name(source.type())
                raise TypeError(f"expected torch.cuda.{cls.__name__} (got {found})")
            return source[...]
        if len(args) == 1 and torch.is_storage(args[0]):
            return torch.empty(0, dtype=cls.dtype, device=args[0].device).set_(args[0])
        if args and all(type(size) is int for size in args):
            return torch.empty(args, dtype=cls.dtype, device=device)
        return getattr(torch, cls.__name__)(*args, **kwargs).cuda(device)  # type: ignore[no-any-return]


def _tensor_class(original: Any, patch: Patch) -> type:
    members = {
        "__module__": original.__module__,
        "_stands_for": original,
        "_patch": patch,
        "dtype": original.dtype,
    }
    return CudaTensorType(original.__name__, (), members)


def _type(wrapped: Any, tensor: torch.Tensor, args: Args, kwargs: Kwargs) -> Any:
    wanted = argument(args, kwargs, 0, "dtype")
    if wanted is None:
        name = reads.read_truthfully(lambda _: wrapped(*args, **kwargs), tensor)
        return reads.shown_type_name(name) if reads.reader_is_legacy(views.caller()) else name
    rest = {key: value for key, value in kwargs.items() if key != "dtype"}
    if not views.redirecting():
        return wrapped(
            wanted._original() if isinstance(wanted, CudaTensorType) else wanted, *args[1:], **rest
        )
    if (dtype := gpu_dtype(wanted)) is not None:
        # A tensor that is on a GPU already stays on that one.
        device = device_of(tensor) if is_on_gpu(tensor) else "cuda"
        return torch.Tensor.to(tensor, device, dtype, *args[1:], **rest)
    if isinstance(wanted, torch.dtype) and wanted in placement.NARROWER:
        return torch.Tensor.to(tensor, wanted, *args[1:], **rest)
    return wrapped(*args, **kwargs)


_BY_FACTORIES = emulated("built by the factories")
PATCHES: list[Record] = [Patch("torch:Tensor.type", wrap_always(_type))]
PublicNames(PATCHES, "torch.cuda").add(" ".join(NAMES.values()), _tensor_class, _BY_FACTORIES)
PublicNames(PATCHES, "torch.cuda.sparse").add(
    " ".join(NAMES.values()), _tensor_class, _BY_FACTORIES
)
