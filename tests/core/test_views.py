import asyncio
import threading
import types
import warnings
from unittest import mock

import pytest
import torch
from harness import program, run
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint

import cudashim


@program()
def test_the_view_follows_the_calling_module():
    import runpy

    x = torch.ones(1, device="cuda")
    ask = "(x.device.type, x.is_cuda, x.type(), torch.cuda.is_available(), torch.version.cuda == '12.4')"
    built_for = runpy.run_path(torch.version.__file__)["cuda"]
    legacy, truth = (
        ("cuda", True, "torch.cuda.FloatTensor", True, True),
        ("sim", False, "torch.sim.FloatTensor", False, built_for == "12.4"),
    )
    for name in ("torchy", "torch_extras.models", "mine", None, 5):
        assert eval(ask, {"torch": torch, "x": x, "__name__": name}) == legacy, name
    assert eval(ask, {"torch": torch, "x": x}) == legacy
    for name in ("torch", "torch.nn.modules", "triton.runtime"):
        assert eval(ask, {"torch": torch, "x": x, "__name__": name}) == truth, name
    cudashim.install(native=["mine"])
    assert eval(ask, {"torch": torch, "x": x, "__name__": "mine.sub"}) == truth
    assert (
        eval("torch.ones(1).cuda().device.type", {"torch": torch, "__name__": "mine"}) == "sim"
    )  # a request


@program()
def test_torch_never_sees_cuda_through_subclasses_and_modes():
    class Passing(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return super().__torch_function__(func, types, args, kwargs)

    class WithProperty(torch.Tensor):
        @property
        def device(self):
            return super().device

    class Mode(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            return func(*args, **(kwargs or {}))

    def check(x):
        assert eval("x.device.type, x.is_cuda, x.type()", {"x": x, "__name__": "torch.a"}) == (
            "sim",
            False,
            "torch.sim.FloatTensor",
        )
        assert (x.device.type, x.is_cuda, x.type()) == ("cuda", True, "torch.cuda.FloatTensor")
        for reentrant in (False, True):
            leaf = x.detach().requires_grad_()
            y = checkpoint(
                lambda t: torch.nn.functional.dropout(t, 0.5) * t, leaf, use_reentrant=reentrant
            )
            y.sum().backward()
            assert torch.equal(leaf.grad, 2 * y.detach())

    plain = torch.ones(64, device="cuda")
    check(plain.as_subclass(Passing))
    check(plain.as_subclass(WithProperty))
    with Mode():
        check(plain)
    with torch.device("cuda"):
        check(plain)
    assert type(torch.ones(1).as_subclass(Passing).cuda()) is Passing


@program()
def test_wrapper_subclasses_take_a_legacy_device():
    class Boxed(torch.Tensor):
        def __new__(cls, inner):
            return torch.Tensor._make_wrapper_subclass(
                cls, inner.shape, dtype=inner.dtype, device=inner.device
            )

        def __init__(self, inner):
            self.inner = inner

        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            return Boxed(
                func(*(getattr(value, "inner", value) for value in args), **(kwargs or {}))
            )

    doubled = Boxed(torch.ones(2, device="cuda:1")) * 2
    assert (
        doubled.is_cuda
        and str(cudashim.real_device(doubled)) == "sim:1"
        and doubled.inner.tolist() == [2, 2]
    )


@program()
def test_backward_hooks_keep_the_view_that_backward_started_in():
    seen = []
    x = torch.ones(1, device="cuda", requires_grad=True)
    x.register_hook(
        lambda grad: seen.append(grad.device.type) or grad + torch.ones(1, device=grad.device)
    )
    (x * 2).backward()
    with cudashim.native():
        (x * 2).backward()
        torch.autograd.grad(x * 2, x)
    assert seen == ["cuda", "sim", "sim"]


@program()
def test_native_nests_survives_errors_and_gives_torchs_own():
    x = torch.ones(1, device="cuda")
    with pytest.raises(KeyError), cudashim.native():
        with cudashim.native():
            assert not torch.cuda.is_available()
        assert x.device.type == "sim" and "sim:0" in repr(x)
        for request in (
            lambda: torch.ones(1, device="cuda"),
            x.cuda,
            lambda: x.to("cuda"),
            torch.cuda.current_device,
        ):
            with pytest.raises(
                (AssertionError, RuntimeError),
                match=r"not compiled with CUDA|not linked|NVIDIA driver",
            ):
                request()
        raise KeyError
    assert x.is_cuda

    @cudashim.native()
    def steps():
        yield x.is_cuda
        yield x.is_cuda

    assert [(inside, x.is_cuda) for inside in steps()] == [(False, True)] * 2
    assert cudashim.native()(lambda: x.is_cuda)() is False


@program()
def test_native_holds_for_one_task():
    x = torch.ones(1, device="cuda")

    async def look():
        await asyncio.sleep(0.01)
        return x.device.type

    async def both():
        return await asyncio.gather(cudashim.native()(look)(), look())

    assert asyncio.run(both()) == ["sim", "cuda"]


@program()
def test_threads_keep_their_view_while_another_enters_native():
    x, stop, wrong = torch.ones(1, device="cuda"), threading.Event(), []

    def toggle():
        while not stop.is_set():
            with cudashim.native():
                wrong.extend(["native saw cuda"] * x.is_cuda)

    def work():
        wrong.extend(
            "legacy saw the truth"
            for _ in range(2000)
            if not torch.empty(1, device="cuda").to(x.device).is_cuda
        )
        finished.append(True)

    finished = []
    toggler, workers = (
        threading.Thread(target=toggle),
        [threading.Thread(target=work) for _ in range(4)],
    )
    for thread in (toggler, *workers):
        thread.start()
    for thread in workers:
        thread.join()
    stop.set()
    assert not wrong and len(finished) == 4


@program()
def test_a_spy_does_not_leak_the_view_into_torch():
    native = types.ModuleType("torch.probe")
    native.torch = torch
    with mock.patch("torch.cuda.is_available", wraps=torch.cuda.is_available):
        assert torch.cuda.is_available() and not eval("torch.cuda.is_available()", vars(native))


@program()
def test_naming_the_backend_warns_once():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        tensors = [torch.ones(1).to("sim"), torch.ones(1, device=torch.device("sim"))]
    assert all(tensor.is_cuda for tensor in tensors)
    assert len(caught) == 1 and "--native __main__" in str(caught[0].message)


def test_the_native_flag_covers_a_package(tmp_path):
    (tmp_path / "aware").mkdir()
    (tmp_path / "aware/__init__.py").write_text("")
    (tmp_path / "aware/where.py").write_text(
        "import torch\nplace = torch.ones(1, device='sim').device.type\n"
    )
    done = run("import aware.where; print(aware.where.place)", "--native", "aware", cwd=tmp_path)
    assert done.stdout == "sim\n" and "Warning" not in done.stderr
