"""What a held float64 tensor does: it passes for a plain tensor on the device."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import Parameter

from ..._core import devices, dispatch, private, state, storage_notes
from ..._core.wrappers import Args, Kwargs
from .. import graph_recording, host_route
from ..host_route import HOST, map_tensors, move, tensors_in
from . import operators
from .held import ON_HOST, Held, hold, is_held, take_over, values_of
from .operators import exactly

if TYPE_CHECKING:
    from torch._ops import OpOverload

# torch takes these apart in a way that depends on the device, into parts that the host lacks.
_SPLIT_BY_DEVICE = """scaled_dot_product_attention lstm gru rnn_tanh rnn_relu lstm_cell gru_cell
    rms_norm ctc_loss""".split()
# These make no tensor, or run the program's own code.
_PASSED_ON = ("__get__", "__set__", "backward", "grad")
_OWN_ATTRIBUTES = ("_host_values", "_is_param", "_plain_class")
SAVED_AS = "_cudashim_saved_as"  # a note on a host storage: the device that a file must name


@functools.cache
def _runs_whole(name: str) -> bool:
    """Whether a function must go to the host as a whole, above autograd.

    That also holds where a plugin has its own version of one of torch's composite operators,
    whose gradient is then an operator that only the plugin has.
    """
    operator = f"aten::{name}"
    if name in _SPLIT_BY_DEVICE or state.backend is None:
        return name in _SPLIT_BY_DEVICE
    if not dispatch.has_kernel(operator, "CompositeImplicitAutograd"):
        return False
    schema = getattr(torch.ops.aten, name).default._schema
    if any(argument.alias_info or argument.name == "running_mean" for argument in schema.arguments):
        return False
    if not any("Tensor" in str(result.type) for result in schema.returns):
        return False
    keys = dispatch.own_key(), dispatch.own_key("Autograd")
    return name != "type_as" and any(dispatch.has_kernel(operator, key) for key in keys)


def _whole_on_host(function: Callable[..., Any], name: str, args: Args, kwargs: Kwargs) -> Any:
    device = next(t.device for t in tensors_in(*args, *kwargs.values()) if is_held(t))
    if name not in _SPLIT_BY_DEVICE:  # which take lengths from the host
        host_route.common_device(tensors_in(*args, *kwargs.values()))
    args = map_tensors(lambda tensor: move(tensor, HOST), args)
    kwargs = {key: map_tensors(lambda t: move(t, HOST), value) for key, value in kwargs.items()}
    overloads = getattr(torch.ops.aten, name)
    is_random = (
        torch.Tag.nondeterministic_seeded in getattr(overloads, overloads.overloads()[0]).tags
    )
    with host_route.accounted(f"torch.ops.aten.{name}", ON_HOST):
        if is_random:
            with host_route.drawing_for(device, None):
                result = function(*args, **kwargs)
        else:
            result = function(*args, **kwargs)
    with exactly():
        return map_tensors(lambda values: move(values, device), result)


def _from_the_values(name: str) -> Callable[..., Any]:
    """A method that only reads, and makes no tensor.

    `torch.tensor([x, y])` calls some of these with every subclass's dispatch switched off.
    """

    def method(self: Held, *args: Any, **kwargs: Any) -> Any:
        return getattr(values_of(self), name)(*args, **kwargs)

    method.__name__ = name
    return method


class Float64Tensor(Held):
    """A float64 or complex128 tensor on a device that has neither. cudashim makes these."""

    __module__ = "cudashim"

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        with private.DisableTorchFunctionSubclass():
            if name == "_has_compatible_shallow_copy_type":  # `assign_data` sees to that
                return True
            if name in _PASSED_ON:
                return function(*args, **kwargs)
            if _runs_whole(operator := name.strip("_") if name == "__matmul__" else name):
                if "out" not in kwargs and not host_route.is_tracing():
                    return _whole_on_host(function, operator, args, kwargs)
            with exactly():
                return function(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, op: OpOverload, types: Any, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        return operators.run(op, args, kwargs or {})

    # With these two, torch.compile can look inside.

    def __tensor_flatten__(self) -> tuple[list[str], torch.device]:
        with private.DisableTorchFunctionSubclass():
            return ["_host_values"], private.TensorBase.device.__get__(self)

    @staticmethod
    def __tensor_unflatten__(inner: dict[str, Tensor], device: torch.device, *shape: Any) -> Held:
        return hold(inner["_host_values"], device)

    def __repr__(self, *, tensor_contents: str | None = None) -> str:  # type: ignore[override]
        if host_route.is_tracing() or self.layout is not torch.strided:
            return repr(self._host_values)
        suffixes = [f"device='{devices.show(self.device)}'"]
        if self.dtype.to_real() is not torch.get_default_dtype():
            suffixes.append(f"dtype={self.dtype}")
        if self.grad_fn is not None:
            suffixes.append(f"grad_fn=<{type(self.grad_fn).__name__}>")
        elif self.requires_grad:
            suffixes.append("requires_grad=True")
        numbers = tensor_contents or private.tensor_str(values_of(self), len("tensor("))
        text: str = private.add_suffixes(f"tensor({numbers}", suffixes, len("tensor("), False)
        return f"Parameter containing:\n{text}" if isinstance(self, Parameter) else text

    def __format__(self, specification: str) -> str:
        if self.dim():
            return object.__format__(self, specification)
        return format(self.item(), specification)

    def untyped_storage(self) -> torch.UntypedStorage:
        """Libraries tell shared weights by it. A compiler needs the wrapper's own, empty one."""
        if torch.compiler.is_compiling() or private.guards.CompileContext.try_get():
            return super().untyped_storage()
        return self._host_values.untyped_storage()

    def float(self, **options: Any) -> Tensor:  # type: ignore[override]
        """What most of these are first, and last, asked to do. So it skips the dispatcher."""
        with private.DisableTorchFunctionSubclass():
            is_watched = state.recording or state.backend is None or operators.active_modes()
            if not (options or self.requires_grad or is_watched or graph_recording.is_capturing()):
                return move(move(values_of(self), torch.float32), self.device)
        return super().float(**options)

    def numpy(self, *, force: bool = False) -> Any:
        if not force:
            raise TypeError(
                f"can't convert {devices.show(self.device)} device type tensor to numpy. "
                "Use Tensor.cpu() to copy the tensor to host memory first."
            )
        return values_of(self).numpy(force=True).copy()

    def new_tensor(self, data: Any, **options: Any) -> Tensor:  # type: ignore[override]
        like = {"dtype": self.dtype, "device": self.device}
        return torch.tensor(data, **{**like, **{k: v for k, v in options.items() if v is not None}})

    def new(self, *args: Any, device: torch.device | None = None) -> Tensor:  # type: ignore[override]
        if len(args) == 1 and isinstance(args[0], Tensor):
            return args[0][...]
        return self._host_values.new(*args).to(device or self.device)

    def as_subclass(self, kind: type) -> Any:
        alias = self[...]
        alias.__class__ = _class_for(kind)
        return alias

    def _attributes(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _OWN_ATTRIBUTES}

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        if not self.is_leaf:
            return super().__deepcopy__(memo)  # type: ignore[no-any-return]  # for torch's error
        values = values_of(self)
        memo.setdefault(id(memo), []).append(values)
        twin = memo[id(self)] = hold(copy.deepcopy(values, memo), self.device)
        twin.__class__ = type(self)
        twin.requires_grad_(self.requires_grad)
        others = {name: value for name, value in vars(self).items() if name != "_host_values"}
        vars(twin).update(copy.deepcopy(others, memo))
        if not isinstance(self, Parameter):
            twin.grad = copy.deepcopy(self.grad, memo)
        return twin

    def __copy__(self) -> Tensor:
        twin = self.detach().requires_grad_(self.requires_grad)
        vars(twin).update({k: v for k, v in vars(self).items() if k != "_host_values"})
        return twin

    def __reduce_ex__(self, protocol: object) -> Any:
        """A file holds the plain host tensor, under the device's name."""
        plain = values_of(self).detach().resolve_conj().resolve_neg()
        parts = [plain] if plain.layout is torch.strided else _parts_of_sparse(plain)
        for part in parts:
            storage_notes.attach(part.untyped_storage(), SAVED_AS, self.device)
        if isinstance(self, Parameter):
            plain = Parameter(plain)
        vars(plain).update(self._attributes())
        return plain.requires_grad_(self.requires_grad).__reduce_ex__(protocol)


for (
    _name
) in """item tolist __float__ __int__ __bool__ __complex__ data_ptr _typed_storage""".split():
    setattr(Float64Tensor, _name, _from_the_values(_name))
Held.concrete = Float64Tensor


def _parts_of_sparse(tensor: Tensor) -> list[Tensor]:
    if tensor.layout is torch.sparse_coo:
        return [tensor._indices(), tensor._values()]
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    return [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]


@functools.cache
def _class_for(plain: type) -> type:
    """The class of a held tensor that would be a `plain` on CUDA."""
    if plain in (Tensor, Parameter) or issubclass(plain, Held):
        return plain if issubclass(plain, Held) else Float64Tensor
    return type(plain.__name__, (Float64Tensor, plain), {"_plain_class": plain})


def restore_class(tensor: Tensor) -> None:
    """Give a held tensor's class to an object that has its insides, but a plain class."""
    if "_host_values" in vars(tensor) and not isinstance(tensor, Held):
        if type(tensor) is Parameter:
            vars(tensor)["_is_param"] = True  # torch's mark for a parameter of another class
        tensor.__class__ = _class_for(type(tensor))


def assign_data(tensor: Tensor, source: Tensor) -> None:
    """`tensor.data = source`, where either is held. This is how `Module.double()` works too.

    torch's own setter would leave a plain tensor pointing at no memory. So the object, which an
    optimizer may have already, is given another tensor's insides and class.
    """
    if is_held(tensor) and is_held(source):
        return take_over(tensor, source)
    if tensor.grad_fn is not None:
        raise RuntimeError(
            "cudashim cannot change a tensor in the middle of a graph to or from float64 through "
            ".data on this device. Assign the result of .to() instead."
        )
    grad, other = tensor.grad, source.data.requires_grad_(tensor.requires_grad)
    hooks = {
        name: getattr(tensor, name) for name in ("_backward_hooks", "_post_accumulate_grad_hooks")
    }
    attributes, kind = vars(tensor), type(tensor)
    private.swap_tensor_impl(tensor, other)
    if is_held(tensor):
        is_parameter = attributes.pop("_is_param", False)
        usual: Any = Parameter if is_parameter else Tensor
        tensor.__class__ = getattr(kind, "_plain_class", usual)
        other.__class__ = Float64Tensor  # a graph may still refer to the old insides
        vars(other)["_host_values"] = attributes.pop("_host_values")
    else:
        attributes["_host_values"] = vars(other).pop("_host_values")
        other.__class__ = Tensor
        restore_class(tensor)
    for name, registered in hooks.items():
        if registered:
            setattr(tensor, name, registered)
    if grad is not None and grad.shape == tensor.shape:
        tensor.grad = grad.to(tensor.device, tensor.dtype)
    return None


def _receive(values: Tensor, index: int, requires_grad: bool, is_parameter: bool) -> Tensor:
    backend = state.bound()
    backend.claim(index)
    tensor = hold(values, backend.device(index))
    return (
        Parameter(tensor, requires_grad) if is_parameter else tensor.requires_grad_(requires_grad)
    )


def _send(tensor: Held) -> Any:
    """To another process, through shared host memory, so that both see later writes."""
    index = state.bound().index_of(tensor.device)
    return _receive, (values_of(tensor), index, tensor.requires_grad, isinstance(tensor, Parameter))


ForkingPickler.register(Float64Tensor, _send)
