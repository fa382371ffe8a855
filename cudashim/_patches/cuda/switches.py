"""torch.backends.cuda and .cudnn: TF32 and determinism go to the backend's own switches."""

from __future__ import annotations

from typing import Any

from ..._backends.base import below_torch
from ..._core import state, usage, views
from ..._core.registry import DIRECT, Patch, Record, SupportRule, emulated, ignored
from ..._core.wrappers import Args, Kwargs, Wrapper, replace_for_legacy, wrap_unless_native
from ..records import PublicNames

_math_wanted = True


@state.on_uninstall
def _forget() -> None:
    global _math_wanted
    _math_wanted = True


def _switch_support(switch: str) -> SupportRule:
    return lambda backend: (
        DIRECT if switch in backend.switches else ignored("the backend has no such switch")
    )


def _forward(switch: str, value: bool, patch: Patch) -> None:
    usage.account(patch)
    owner_path, _, name = state.bound().switches.get(switch, "").rpartition(".")
    owner = below_torch(owner_path) if name else None
    if owner is not None and hasattr(owner, name):
        setattr(owner, name, value)


def _cudnn_flag(switch: str, record: Patch) -> Any:
    def replace(original: Any, patch: Patch) -> property:
        def set(module: Any, value: Any) -> None:
            original.__set__(module, value)
            if views.frame_is_legacy(views.caller()):
                _forward(switch, bool(value), record)

        return property(lambda module: original.__get__(module, type(module)), set)

    return replace


def _matmul_setattr(original: Any, patch: Patch) -> Wrapper:
    def call(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> None:
        wrapped(*args)
        name, value = args
        if name in ("allow_tf32", "fp32_precision") and views.frame_is_legacy(views.caller()):
            _forward("matmul_tf32", value in (True, "tf32"), _MATMUL)

    return Wrapper(original, call, patch)


def _matmul_precision(original: Any, patch: Patch) -> Wrapper:
    def call(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> None:
        wrapped(*args, **kwargs)
        if views.frame_is_legacy(views.caller()):
            _forward("matmul_tf32", "highest" not in (*args, *kwargs.values()), patch)

    return Wrapper(original, call, patch)


def _use_math_attention(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> None:
    """A program that insists on one of CUDA's attention kernels would otherwise be left with none."""
    global _math_wanted
    if _math_wanted and not args[0]:
        usage.account(_ATTENTION)
    _math_wanted = bool(args[0])
    wrapped(True)


_MATMUL = Patch("torch.backends.cuda:matmul.allow_tf32", support=_switch_support("matmul_tf32"))
_ATTENTION = Patch(
    "torch.nn.attention:sdpa_kernel", support=emulated("the plain kernel stays on as a last resort")
)
PATCHES: list[Record] = [
    _MATMUL,
    _ATTENTION,
    Patch("torch.backends.cuda:cuBLASModule.__setattr__", _matmul_setattr),
    Patch("torch:set_float32_matmul_precision", _matmul_precision, _switch_support("matmul_tf32")),
    Patch("torch._C:_set_sdp_use_math", wrap_unless_native(_use_math_attention)),
    # sdpa_kernel and sdp_kernel save the switches through this, and put them back on leaving.
    Patch("torch._C:_get_math_sdp_enabled", wrap_unless_native(lambda *call: _math_wanted)),
]
for _flag, _switch in (
    ("allow_tf32", "conv_tf32"),
    ("deterministic", "deterministic"),
    ("benchmark", "benchmark"),
):
    _record = Patch(f"torch.backends.cudnn:{_flag}", support=_switch_support(_switch))
    _replace = _cudnn_flag(_switch, _record)
    PATCHES += [_record, Patch(f"torch.backends.cudnn:CudnnModule.{_flag}", _replace)]

cuda = PublicNames(PATCHES, "torch.backends.cuda")
cuda.add("math_sdp_enabled", replace_for_legacy(lambda: _math_wanted))
cuda.add(
    "preferred_blas_library preferred_linalg_library",
    replace_for_legacy(lambda backend=None: backend),
    ignored("a CUDA library"),
)
