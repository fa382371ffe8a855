"""A program's own CUDA and Triton kernels, which fail with errors that programs already catch."""

from __future__ import annotations

from typing import Any

from ..._core import usage
from ..._core.errors import UnsupportedError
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


class CudaBuildError(UnsupportedError, OSError):
    """torch raises OSError when it finds no toolkit, and RuntimeError when a build fails."""


def _refuse_build(name: str) -> None:
    try:
        usage.note(f"torch.utils.cpp_extension.{name}", CUDA_CODE)
    except UnsupportedError as error:
        raise CudaBuildError(str(error)) from None


def _load(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
    sources = argument(args, kwargs, 1, "sources", ())
    paths = [sources] if isinstance(sources, str) else sources
    if kwargs.get("with_cuda") or any(str(path).endswith((".cu", ".cuh")) for path in paths):
        _refuse_build("load")
    return wrapped(*args, **kwargs)


def _load_inline(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
    if kwargs.get("with_cuda") or argument(args, kwargs, 2, "cuda_sources"):
        _refuse_build("load_inline")
    return wrapped(*args, **kwargs)


def _triton_driver(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
    try:
        return wrapped(*args, **kwargs)
    except RuntimeError as error:
        if not str(error).startswith("0 active drivers"):
            raise
        support = CUDA_CODE._replace(reason="this Triton has no driver for the device")
        raise UnsupportedError(f"{error} {usage.refusal('a Triton kernel', support)}") from None


PATCHES: list[Record] = [
    Patch("torch.utils.cpp_extension:load", wrap_for_legacy(_load)),
    Patch("torch.utils.cpp_extension:load_inline", wrap_for_legacy(_load_inline)),
    Patch(
        "torch.utils.cpp_extension:CUDAExtension",
        wrap_for_legacy(lambda *call: _refuse_build("CUDAExtension")),
        CUDA_CODE,
    ),
    Patch(
        "triton.runtime.driver:_create_driver", wrap_unless_native(_triton_driver), optional=True
    ),
]
