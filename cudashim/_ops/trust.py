"""Before a device's kernel is first used for a kind of problem, it must compute a small one right.

No route has run on its vendor's hardware, so the kernel's result and gradients are compared with
float64 on the host. One that fails costs a warning, and its problems take the next route.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence

import torch
from torch import Tensor

from .._core import private, state, usage
from .common import is_capturing

_TOLERANCES = {torch.bfloat16: 0.04}  # of the error's norm, against the result's
_USUAL_TOLERANCE = 0.01  # float32 may be multiplied as TF32

faults: dict[tuple[str, Hashable], str | None] = {}  # by kernel and kind; None is no fault
state.on_reset(faults.clear)


def examine(kernel: str, kind: Hashable, find_fault: Callable[[], str | None]) -> None:
    """Record the kernel's fault, unless that is known, or a graph is being captured."""
    if (kernel, kind) in faults or is_capturing():  # a comparison reads from the device
        return
    try:
        with _apart_from_the_program():
            faults[kernel, kind] = find_fault()
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        faults[kernel, kind] = f"{type(error).__name__}: {first_line}"


def is_sound(kernel: str, kind: Hashable, find_fault: Callable[[], str | None]) -> bool:
    examine(kernel, kind, find_fault)
    if fault := faults.get((kernel, kind)):
        usage.warn_once(
            f"{kernel} failed its check on this device ({fault}). Work of this kind takes "
            "another route, which may be slower.",
            key=kernel,
        )
    return faults.get((kernel, kind), "not examined") is None


@contextlib.contextmanager
def _apart_from_the_program() -> Iterator[None]:
    """Activation checkpointing would count the check's tensors, and then miss them.

    Leaving inference mode also turns autograd back on inside a compiled operator.
    """
    keep = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda tensor: tensor)
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        keep,
        private.disable_current_modes(),
        private.DisableAutocast(),
        private.DisableTorchFunction(),
    ):
        yield


def draw(dtype: torch.dtype, *shape: int, seed: int = 0) -> Tensor:
    """Numbers on the host, which leave the program's generators alone."""
    generator = torch.Generator("cpu").manual_seed(seed)
    return torch.randn(shape, generator=generator, device="cpu", dtype=torch.float32).to(dtype)


def difference(name: str, got: Tensor, want: Tensor, dtype: torch.dtype) -> str | None:
    """The fault, if `got` is further from `want` than computing in `dtype` explains."""
    if got.shape != want.shape:
        return f"its {name} has the shape {tuple(got.shape)}, not {tuple(want.shape)}"
    error = ((got.detach().cpu().double() - want).norm() / want.norm()).item()
    if not error <= _TOLERANCES.get(dtype, _USUAL_TOLERANCE):
        return f"its {name} is {error:.0%} away from the reference"
    return None


def compare(
    kernel: Callable[..., Tensor],
    reference: Callable[..., Tensor],
    inputs: Sequence[object],
    device: torch.device,
    differentiated: dict[str, int],
) -> str | None:
    """The first fault in the result, or in the gradient of an input that is named, by position.

    `inputs` are on the host, and the first has the dtype that the kernel computes in.
    """

    def results(function: Callable[..., Tensor], move: Callable[[Tensor], Tensor]) -> list[Tensor]:
        given = [move(each).detach() if isinstance(each, Tensor) else each for each in inputs]
        leaves = [given[at].requires_grad_() for at in differentiated.values()]  # type: ignore[attr-defined]
        out = function(*given)
        if not leaves:
            return [out]
        upstream = move(draw(dtype, *out.shape, seed=99)).to(out.dtype)
        return [out, *torch.autograd.grad(out, leaves, upstream)]

    assert isinstance(inputs[0], Tensor)
    dtype = inputs[0].dtype
    found = results(kernel, lambda tensor: tensor.to(device))
    wanted = results(reference, lambda t: t.double() if t.is_floating_point() else t)
    for name, got, want in zip(("result", *differentiated), found, wanted, strict=True):
        if fault := difference(name, got, want, dtype):
            return fault
    return None
