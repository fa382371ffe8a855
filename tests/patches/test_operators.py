import torch
from harness import program

import cudashim


@program("sim", "npu")
def test_kernels_for_cudas_autograd_and_autocast_keys_run():
    class Reversed(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, grad: -grad)

    library = torch.library.Library("mine", "FRAGMENT")
    library.define("same(Tensor x) -> Tensor")
    library.impl("same", torch.clone, "CUDA")
    library.impl("same", Reversed.apply, "AutogradCUDA")
    library.impl("same", lambda x: torch.ops.mine.same(x.half()), "AutocastCUDA")
    x = torch.ones(1, device="cuda", requires_grad=True)
    with torch.autocast("cuda"):
        y = torch.ops.mine.same(x)
    y.backward()
    assert y.dtype is torch.float16 and x.grad.item() == -1


@program("sim", "npu")
def test_an_override_of_torchs_own_operator_lasts_as_long_as_its_library():
    x = torch.zeros(1, device="cuda")
    library = torch.library.Library("aten", "IMPL")
    if hasattr(torch.library, "get_kernel"):
        usual = torch.library.get_kernel("aten::exp", "CUDA")
        library.impl("exp", lambda keys, t: usual.call_boxed(keys, t) * 3, "CUDA", with_keyset=True)
        assert x.exp().item() == 3
    library.impl("cos", lambda t: t + 7, "CUDA")
    assert (x.cos().item(), x.cpu().cos().item()) == (7, 1)
    del library
    assert x.cos().item() == 1


@program("sim", "musa")
def test_modes_and_subclasses_see_cuda_by_its_name():
    calls = []

    class Mode(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            calls.append((func, args[1:], kwargs or {}))
            return func(*args, **kwargs or {})

    class Tagged(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            calls.append(func.__name__)
            return super().__torch_function__(func, types, args, kwargs)

    x = torch.ones(1)
    with Mode():
        y = x.cuda(1, non_blocking=True)
    assert calls == [(torch.Tensor.cuda, (1,), {"non_blocking": True})]
    assert cudashim.real_device(y) == cudashim.real_device(1) and y.data_ptr() != x.data_ptr()
    tagged = x.as_subclass(Tagged)
    calls.clear()
    assert type(tagged.cuda()) is Tagged and calls == ["cuda"]


@program("sim")
def test_the_older_way_to_register_a_kernel_for_cuda():
    from torch import _custom_ops

    @_custom_ops.custom_op("older::sign")
    def sign(x: torch.Tensor) -> torch.Tensor: ...

    _custom_ops.impl("older::sign", device_types="cpu")(lambda x: x * 1)
    _custom_ops.impl("older::sign", device_types="cuda")(lambda x: x * -1)
    x = torch.ones(1)
    assert [torch.ops.older.sign(t).item() for t in (x, x.cuda())] == [1, -1]
