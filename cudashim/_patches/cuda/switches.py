"""torch.backends.cuda and .cudnn: TF32 and determinism go to the backend's own switches."""

from __future__ import annotations

from types import ModuleType
from typing import TYPE_CHECKING, Any

from ..._backends.base import below_torch
from ..._core import private, state, usage, views
from ..._core.registry import DIRECT, Hook, Patch, Record, Support, emulated, ignored
from ..._core.wrappers import (
    Args,
    Kwargs,
    Replace,
    Wrapper,
    replace_for_legacy,
    wrap_unless_native,
)
from ..records import PublicNames, once_bound

if TYPE_CHECKING:
    from ..._backends.base import Backend

_TF32 = ("matmul_tf32", "conv_tf32")
_math_wanted = True
_preferences: dict[str, Any] = {}
_set_before_binding: dict[Patch, tuple[str, ...]] = {}


@state.on_uninstall
def _forget() -> None:
    global _math_wanted
    _math_wanted = True
    _preferences.clear()
    _set_before_binding.clear()


def _cuda_switches() -> dict[str, bool]:
    """What CUDA would do now. torch itself works out how the many settings combine."""
    if precision := getattr(private.C, "_get_fp32_precision_getter", None):
        matmul, conv = (precision("cuda", kind) == "tf32" for kind in ("matmul", "conv"))
    else:
        matmul, conv = private.get_cublas_allow_tf32(), private.get_cudnn_allow_tf32()
    return {
        "matmul_tf32": matmul,
        "conv_tf32": conv,
        "deterministic": private.get_cudnn_deterministic(),
        "benchmark": private.get_cudnn_benchmark(),
    }


def _has_one_tf32_switch(backend: Backend) -> bool:
    matmul, conv = map(backend.switches.get, _TF32)
    return matmul is not None and matmul == conv


def _support(switch: str, backend: Backend) -> Support:
    if switch not in backend.switches:
        return ignored("the backend has no such switch")
    if switch in _TF32 and _has_one_tf32_switch(backend):
        return emulated("one switch serves matmuls and convolutions; it is on if both allow TF32")
    return DIRECT


def _record(target: str, switch: str, replace: Replace | None = None, **more: Any) -> Patch:
    return Patch(target, replace, lambda backend: _support(switch, backend), **more)


def _forward(switch: str) -> None:
    backend, wanted = state.bound(), _cuda_switches()
    path = backend.switches.get(switch)
    if path is None:
        return
    value = all(wanted[other] for other, its in backend.switches.items() if its == path)
    owner_path, _, name = path.rpartition(".")
    owner = below_torch(owner_path)
    if hasattr(owner, name) and bool(getattr(owner, name)) != value:
        setattr(owner, name, value)


def _after_setting(record: Patch, *switches: str) -> None:
    """Programs set these before they choose their cards, so doing so must not load a plugin."""
    if views.frame_is_legacy(views.outside_caller()):
        _set_before_binding[record] = switches
        if state.backend is not None:
            _forward_what_was_set()


def _forward_what_was_set(module: ModuleType | None = None) -> None:
    while _set_before_binding:
        record, switches = _set_before_binding.popitem()
        usage.account(record)
        for switch in switches:
            _forward(switch)


def _flag(record: Patch, *switches: str) -> Replace:
    def replace(original: Any, patch: Patch) -> property:
        def set(module: Any, value: Any) -> None:
            original.__set__(module, value)
            _after_setting(record, *switches)

        return property(lambda module: original.__get__(module, type(module)), set)

    return replace


def _matmul_setattr(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> None:
    wrapped(*args)
    if args[0] in ("allow_tf32", "fp32_precision"):
        _after_setting(_MATMUL, "matmul_tf32")


def _operator_setattr(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> None:
    wrapped(*args)
    if args[0] == "fp32_precision" and (instance.backend, instance.op) == ("cuda", "conv"):
        _after_setting(_CONV_PRECISION, "conv_tf32")


def _matmul_precision(original: Any, patch: Patch) -> Wrapper:
    def call(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> None:
        wrapped(*args, **kwargs)
        _after_setting(patch, "matmul_tf32")

    return Wrapper(original, call, patch)


def _set_flags(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
    """The `flags()` blocks call this on the way in and on the way out."""
    before = _cuda_switches()
    previous = wrapped(*args, **kwargs)
    for switch, value in _cuda_switches().items():
        if value != before[switch]:
            _forward(switch)
    return previous


def _start_as_cuda_does(module: ModuleType) -> None:
    """A shared switch that is on by default would give TF32 matmuls that nobody asked for."""
    _forward("matmul_tf32")


def _use_plugins_attention(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> None:
    """The backend's fused kernel stands in for each of CUDA's. sdpa_kernel sets this one last."""
    fused = ("flash", "mem_efficient", "cudnn")
    wrapped(args[0] or any(getattr(private.C, f"_get_{name}_sdp_enabled")() for name in fused))


def _use_math_attention(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> None:
    """A program that insists on one of CUDA's attention kernels would be left with none."""
    global _math_wanted
    if _math_wanted and not args[0]:
        usage.account(_ATTENTION)
    _math_wanted = bool(args[0])
    wrapped(True)


_MATMUL = _record("torch.backends.cuda:matmul.allow_tf32", "matmul_tf32")
_CONV_PRECISION = _record("torch.backends.cudnn:conv.fp32_precision", "conv_tf32", since="2.9")
_ATTENTION = Patch(
    "torch.nn.attention:sdpa_kernel", support=emulated("the plain kernel stays on as a last resort")
)
PATCHES: list[Record] = [
    _MATMUL,
    _CONV_PRECISION,
    _ATTENTION,
    Hook("torch", _start_as_cuda_does, only_if=_has_one_tf32_switch),
    Hook("torch", _forward_what_was_set, only_if=once_bound),
    Patch("torch.backends.cuda:cuBLASModule.__setattr__", wrap_unless_native(_matmul_setattr)),
    Patch(
        "torch.backends:_FP32Precision.__setattr__",
        wrap_unless_native(_operator_setattr),
        since="2.9",
    ),
    Patch("torch.backends:set_flags", wrap_unless_native(_set_flags), since="2.9"),
    Patch("torch.backends.cudnn:set_flags", wrap_unless_native(_set_flags)),
    _record("torch:set_float32_matmul_precision", "matmul_tf32", _matmul_precision),
    Patch(
        "torch._C:_set_sdp_use_overrideable",
        wrap_unless_native(_use_plugins_attention),
        optional=True,
    ),
    Patch("torch._C:_set_sdp_use_math", wrap_unless_native(_use_math_attention)),
    # sdpa_kernel and sdp_kernel save the switches through this, and put them back on leaving.
    Patch("torch._C:_get_math_sdp_enabled", wrap_unless_native(lambda *call: _math_wanted)),
]
for _module, _class, _name, _switches, _since in (
    ("torch.backends.cudnn", "CudnnModule", "allow_tf32", ("conv_tf32",), None),
    ("torch.backends.cudnn", "CudnnModule", "deterministic", ("deterministic",), None),
    ("torch.backends.cudnn", "CudnnModule", "benchmark", ("benchmark",), None),
    ("torch.backends.cudnn", "CudnnModule", "fp32_precision", _TF32, "2.9"),
    ("torch.backends", "GenericModule", "fp32_precision", _TF32, "2.9"),
):
    _public = _record(f"{_module}:{_name}", _switches[0], since=_since)
    _setter = Patch(f"{_module}:{_class}.{_name}", _flag(_public, *_switches), since=_since)
    PATCHES += [_public, _setter]

cuda = PublicNames(PATCHES, "torch.backends.cuda")
cuda.add("math_sdp_enabled", replace_for_legacy(lambda: _math_wanted))


def _preference(name: str, kinds: str, at_first: str) -> Replace:
    """The choice is kept and read back, as one of torch's enumeration."""

    def choose(backend: Any = None) -> Any:
        kind = getattr(private.C, kinds)
        if isinstance(backend, str):
            spelt = {member.lower(): value for member, value in kind.__members__.items()}
            backend = backend.replace("hip", "cu")
            if backend not in spelt:
                raise RuntimeError(f"Unknown input value. Choose from: {', '.join(spelt)}.")
            backend = spelt[backend]
        if isinstance(backend, kind):
            _preferences[name] = backend
        elif backend is not None:
            raise RuntimeError("Unknown input value type.")
        chosen = _preferences.get(name)
        return getattr(kind, at_first) if chosen is None or chosen.name == "Default" else chosen

    return replace_for_legacy(choose)


for _name, _kinds, _at_first in (
    ("preferred_blas_library", "_BlasBackend", "Cublas"),
    ("preferred_linalg_library", "_LinalgBackend", "Default"),
):
    cuda.add(_name, _preference(_name, _kinds, _at_first), ignored("a CUDA library"))
