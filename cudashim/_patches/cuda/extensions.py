"""Unless provided, a program's CUDA and Triton kernels fail with errors that it already catches."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._core import state, usage
from ..._core.errors import BuildError, UnsupportedError
from ..._core.registry import Patch, Record, unsupported
from ..._core.wrappers import (
    Args,
    Kwargs,
    argument,
    wrap_for_legacy,
    wrap_unless_native,
)

CUDA_CODE = unsupported(
    "it compiles or runs CUDA code", "Use the program's plain PyTorch path, if it has one."
)
_CUDA_SOURCES = CUDA_CODE._replace(
    advice=f"{CUDA_CODE.advice} Or pass --provide nvcc, to build it for the host and run it there."
)
_TRITON_KERNEL = unsupported(
    "this Triton has no driver for the device",
    f"{CUDA_CODE.advice} Or pass --provide triton, to interpret it on the host.",
)


def _refuse_build(name: str) -> None:
    if {"nvcc", "all"} & {asked.partition("==")[0] for asked in state.settings.provide}:
        return
    try:
        usage.note(f"torch.utils.cpp_extension.{name}", _CUDA_SOURCES)
    except UnsupportedError as error:
        raise BuildError(str(error)) from None


def _load(wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs) -> Any:
    sources = argument(args, kwargs, 1, "sources", ())
    paths = [sources] if isinstance(sources, str) else sources
    if kwargs.get("with_cuda") or any(str(path).endswith((".cu", ".cuh")) for path in paths):
        _refuse_build("load")
    return wrapped(*args, **kwargs)


def _load_inline(wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs) -> Any:
    if kwargs.get("with_cuda") or argument(args, kwargs, 2, "cuda_sources"):
        _refuse_build("load_inline")
    return wrapped(*args, **kwargs)


def _cuda_extension(
    wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs
) -> Any:
    _refuse_build("CUDAExtension")
    return wrapped(*args, **kwargs)


def _triton_driver(
    wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs
) -> Any:
    try:
        return wrapped(*args, **kwargs)
    except RuntimeError as error:
        if isinstance(error, UnsupportedError) or not str(error).startswith("0 active drivers"):
            raise
        refusal = usage.refusal("a Triton kernel", _TRITON_KERNEL)
        raise UnsupportedError(f"{error} {refusal}") from None


PATCHES: list[Record] = [
    Patch("torch.utils.cpp_extension:load", wrap_for_legacy(_load)),
    Patch("torch.utils.cpp_extension:load_inline", wrap_for_legacy(_load_inline)),
    Patch(
        "torch.utils.cpp_extension:CUDAExtension",
        wrap_for_legacy(_cuda_extension),
        _CUDA_SOURCES,
    ),
    *(
        Patch(f"triton.runtime.driver:{name}", wrap_unless_native(_triton_driver), optional=True)
        for name in ("_create_driver", "LazyProxy._initialize_obj")  # older ones keep the first
    ),
]
