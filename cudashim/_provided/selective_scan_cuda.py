"""cudashim's stand-in for Mamba's compiled extension. `mamba_ssm` wraps it in its own autograd."""

from __future__ import annotations

import torch
from torch import Tensor

from cudashim._ops import selective_scan
from cudashim._ops.common import is_off_device, note, require
from cudashim._ops.selective_scan import Inputs


def _checked(*tensors: Tensor | None) -> Inputs:
    given = Inputs._make(tensors)
    u, A = given.u, given.A
    require(u.dtype in (torch.float32, torch.float16, torch.bfloat16), "u must be a float tensor")
    require(A.dtype in (torch.float32, torch.complex64), "A must be float32 or complex64")
    require(u.ndim == 3 and u.shape[2] > 0, "u must have shape (batch_size, dim, seqlen)")
    require(A.ndim == 2 and len(A) == u.shape[1], "A must have shape (dim, dstate)")
    batch, channels, length = u.shape
    for name, tensor in given._asdict().items():
        if tensor is None:
            continue
        shape: tuple[int, ...]
        if name in ("D", "delta_bias"):
            shape, dtype = (channels,), torch.float32
        elif name in ("u", "delta", "z"):
            shape, dtype = (batch, channels, length), u.dtype
        elif tensor.ndim < 3:
            shape, dtype = tuple(A.shape), A.dtype
        else:
            require(channels % tensor.shape[1] == 0, f"the groups of {name} must divide dim")
            shape = (batch, tensor.shape[1], A.shape[1], length * (1 + A.is_complex()))
            dtype = u.dtype
        require(not is_off_device(tensor), f"Expected {name}.is_cuda() to be true, but got false")
        require(tensor.shape == shape, f"{name} must have shape {shape}")
        require(tensor.dtype == dtype, f"{name} must have dtype {dtype}")
    return given


def fwd(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None,
    z: Tensor | None,
    delta_bias: Tensor | None,
    delta_softplus: bool,
) -> list[Tensor]:
    """The result, the states that `bwd` needs, and with a gate the gated result.

    Programs read the last state from the second, at `[:, :, -1, 1::2]`.
    """
    note("selective_scan_cuda.fwd")
    given = _checked(u, delta, A, B, C, D, z, delta_bias)
    scan = selective_scan.forward
    if torch.compiler.is_compiling():  # it would unroll every step
        scan = torch.compiler.disable(scan)
    out, gated, ends = scan(given, delta_softplus)
    states = torch.stack((torch.zeros_like(ends), ends), -1).flatten(-2)
    return [out, states] if z is None else [out, states, gated]


@torch.no_grad()
def bwd(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None,
    z: Tensor | None,
    delta_bias: Tensor | None,
    dout: Tensor,
    x: Tensor | None,
    out: Tensor | None,
    dz: Tensor | None,
    delta_softplus: bool,
    recompute_out_z: bool,
) -> list[Tensor | None]:
    """The gradients of u, delta, A, B, C, D, delta_bias and z, and perhaps the gated result."""
    note("selective_scan_cuda.bwd")
    given = _checked(u, delta, A, B, C, D, z, delta_bias)
    require(dout.shape == u.shape, "dout must have the shape of u")
    ends = selective_scan.forward(given, delta_softplus)[2] if x is None else x[..., 1::2]
    grads = selective_scan.backward(given, delta_softplus, ends, dout)
    results = [*grads[:6], grads.delta_bias]
    if z is not None and grads.z is not None:
        results.append(grads.z if dz is None else dz.copy_(grads.z))
        if recompute_out_z:
            assert out is not None, "with z, out must be given"
            results.append((out * torch.nn.functional.silu(z.float())).to(out.dtype))
    return results
