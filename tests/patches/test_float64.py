"""float64 on a device that has none, against the same work on the host.

The mps profile refuses every float64 tensor, so nothing here can have run on its device.
"""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from harness import ROOT, environment, free_port, program, python, results
from torch import nn
from torch.nn import functional as F

import cudashim


@program("mps", "npu", "xpu")
def test_every_way_in_keeps_the_digits():
    fine = 1 + 2.0**-40
    wide = torch.tensor([fine], dtype=torch.float64)
    one, step = torch.ones(1).cuda(), torch.tensor([1, 2.0**-40]).cuda()
    for _ in range(2):  # the second time, by the fast paths
        made = [
            wide.cuda(),
            wide.to("cuda"),
            wide.to(one.device, non_blocking=True),
            wide.type("torch.cuda.DoubleTensor"),
            one.double() * fine,
            one.to(float) * fine,
            one.type(torch.float64) * fine,
            one.type_as(wide.cuda()) * fine,
            torch.tensor(np.array([fine]), device="cuda"),
            torch.tensor([fine], dtype=torch.float64, device="cuda"),
            torch.tensor([wide.cuda()[0]], device="cuda"),
            torch.as_tensor(wide, device="cuda"),
            torch.full((1,), fine, dtype=torch.float64, device="cuda"),
            torch.full_like(wide, fine, device="cuda"),
            torch.linspace(fine, 2, 2, dtype=float, device="cuda")[:1],
            one.new_tensor([fine], dtype=torch.float64),
            wide.cuda().new_tensor([fine]),
            wide.cuda().new([fine]),
            wide.cuda().new_full((1,), fine),
            torch.cuda.DoubleTensor([fine]),
            step.sum(0, True, dtype=torch.float64),
            torch.cumsum(step, 0, dtype=torch.float64)[1:],
            step.norm(1, 0, True, dtype=torch.float64),
            torch.float_power(one, 1) * fine,
            one.to(torch.complex128).mul(fine).real,
        ]
        for number, x in enumerate(made):
            assert (x.dtype, x.device, x.tolist()) == (torch.float64, one.device, [fine]), number
            assert x.is_cuda and x.type() == "torch.cuda.DoubleTensor"
    assert F.softmax(step, 0, dtype=torch.float64).dtype is step.softmax(0, torch.float64).dtype
    assert type(made[0].cpu()) is torch.Tensor and torch.equal(made[0].cpu(), wide)
    with torch.device("cuda"):
        assert torch.tensor(np.array([fine])).item() == fine
    torch.set_default_dtype(torch.float64)
    assert (1 / torch.arange(3, 4).cuda()).item() == 1 / 3
    assert torch.arange(fine, 2, device="cuda").item() == fine
    assert nn.Linear(1, 1, device="cuda")(torch.ones(1, device="cuda")).dtype is torch.float64
    torch.set_default_dtype(torch.float32)
    assert (1 / torch.arange(3, 4).cuda()).dtype is torch.float32


@program("musa")
def test_a_device_that_has_it_keeps_it_even_as_the_default():
    assert torch.cuda.is_available()
    torch.set_default_dtype(torch.float64)
    x = torch.ones(2, device="cuda") / torch.arange(1, 3).cuda()
    assert (type(x), x.dtype) == (torch.Tensor, torch.float64) and torch.musa.kernel_count() > 0


@program("npu")
def test_it_mixes_with_device_tensors_as_on_cuda():
    wide, x = torch.arange(3.0, dtype=torch.float64).cuda(), torch.ones(3).cuda()
    back = [wide.float(), wide > 1, wide.argmax(), wide[1] * x, x.clone().add_(wide), wide.half()]
    dtypes = [torch.float32, torch.bool, torch.int64, torch.float32, torch.float32, torch.half]
    assert [(type(t), t.dtype) for t in back] == [(torch.Tensor, dtype) for dtype in dtypes]
    assert all(cudashim.real_device(t) == torch.device("npu:0") for t in back)
    assert (x + wide).dtype is (x.long() * wide[1]).dtype is torch.cat([x, wide]).dtype
    assert (x + wide).tolist() == back[4].tolist() == [1, 2, 3]
    assert wide[torch.tensor([2])].item() == 2 == wide[wide > 1].item()
    assert wide.cuda(1).device == torch.device("cuda:1") and wide.cuda() is wide.double() is wide
    for other in (x.cpu(), x.cuda(1), wide.cuda(1)):
        with pytest.raises(RuntimeError, match="same device"):
            wide + other
    with pytest.raises(TypeError, match="cuda:0 device type tensor to numpy"):
        np.asarray(wide)
    assert repr(wide) == "tensor([0., 1., 2.], device='cuda:0', dtype=torch.float64)"
    assert f"{wide[1]:.2f}" == "1.00" and isinstance(wide, torch.cuda.DoubleTensor)


@program("mps")
def test_views_writes_and_copies_share_memory_as_on_cuda():
    def work(device):
        source = torch.arange(6.0, dtype=torch.float64)
        x = source.to(device, copy=True)
        source.zero_()
        grid, kept = x.view(2, 3), x.cpu().clone()
        grid.t()[1] = 0.1
        grid[0].mul_(3)
        x[x > 4] = -1
        x.data[0] = 7
        out = torch.empty(0, dtype=torch.float64, device=device)
        torch.add(grid, 1, out=out).unsqueeze_(0).transpose_(1, 2)
        values, places = torch.empty_like(out[0, 0]), torch.empty(2, dtype=int, device=device)
        torch.max(grid, 1, out=(values, places))
        z = torch.complex(x, x + 1)
        with torch.inference_mode():
            inferred = [grid.reshape(-1).to(torch.float32), grid.t().contiguous(), x[1:].double()]
        sparse = grid.to_sparse()
        return [
            x,
            kept,
            out,
            values,
            places,
            z.conj() * z,
            z.conj().imag + 1,
            *inferred,
            sparse @ grid.T,
        ]

    for got, expected in zip(work("cuda"), work("cpu"), strict=True):
        assert got.stride() == expected.stride() and torch.equal(got.cpu(), expected)
    array = np.arange(4.0)
    passing, kept = torch.from_numpy(array).cuda().float(), torch.from_numpy(array).cuda()
    array += 1
    halves = [torch.from_numpy(array) / 2] * 2
    assert sum(map(torch.Tensor.cuda, halves)).long().tolist() == [1, 2, 3, 4]
    assert passing.tolist() == kept.float().tolist() == [0, 1, 2, 3] and passing.is_cuda


@program("mps")
def test_gradients_cross_between_the_dtypes():
    class Second(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2, x * 3

        @staticmethod
        def backward(ctx, unused, grad):
            return unused + grad * 3

    def gradients(device):
        x = torch.linspace(0.1, 1, 6).to(device).requires_grad_()
        host = torch.linspace(1, 2, 6, dtype=torch.float64, requires_grad=True)
        scale = torch.tensor(0.3, dtype=torch.float64, device=device, requires_grad=True)
        wide = (x.double() * host.to(device)).view(2, 3)
        mixed = x * scale
        mixed[:3] += wide.unbind()[0]
        loss = mixed.sum() + wide.max(1).values.float().sum() + Second.apply(wide)[1].std().float()
        loss = loss + torch.utils.checkpoint.checkpoint(torch.sin, wide, use_reentrant=False).sum()
        (first,) = torch.autograd.grad(loss, x, create_graph=True)
        (loss + first.square().sum(dtype=torch.float64)).backward()
        return x.grad, host.grad, scale.grad

    import torch.utils.checkpoint

    got = gradients("cuda")
    assert [grad.is_cuda for grad in got] == [True, False, True]
    torch.testing.assert_close(got, gradients("cpu"), check_device=False)
    x = torch.randn(3, 3, dtype=torch.float64, device="cuda", requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: torch.linalg.inv(x @ x.T + 1).logsumexp(0), x)


@program("mps", "npu")
def test_a_double_module_trains_with_an_optimizer_that_was_made_earlier():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.front = nn.Sequential(nn.Conv1d(2, 4, 1), nn.BatchNorm1d(4))
            self.lstm = nn.LSTM(3, 4)

        def forward(self, x):
            x = self.lstm(self.front(x))[0]
            return F.scaled_dot_product_attention(x, x, x)

    def train(device, **options):
        torch.manual_seed(0)
        net, x = Net(), torch.randn(5, 2, 3, dtype=torch.float64).to(device)
        weight, hooked = net.front[0].weight, []
        weight.note = "kept"
        weight.register_hook(lambda grad: hooked.append(grad.dtype))
        optimizer = torch.optim.AdamW(net.to(device).parameters(), **options)
        net(x.float()).sum().backward()
        net.double()
        for _ in range(2):
            optimizer.zero_grad()
            net(x).square().sum().backward()
            nn.utils.clip_grad_norm_(net.parameters(), 1.0)
            optimizer.step()
        assert weight is net.front[0].weight and isinstance(weight, nn.Parameter)
        assert weight.note == "kept" and hooked == [torch.float32, torch.float64, torch.float64]
        trained = copy.deepcopy(net).cpu().state_dict()
        assert type(net.float().front[0].weight) is nn.Parameter and net(x.float()).isfinite().all()
        return trained

    for options in ({}, {"foreach": True}):
        got, expected = train("cuda", **options), train("cpu", **options)
        torch.testing.assert_close(got, expected, rtol=1e-6, atol=1e-6)
        assert torch.allclose(got["lstm.bias_ih_l0"], expected["lstm.bias_ih_l0"], 0, 1e-12)


@program("mps")
def test_a_lazy_module_can_be_made_double_before_it_has_a_shape():
    layer = nn.LazyLinear(2).cuda().double()
    layer(torch.ones(3, dtype=torch.float64, device="cuda")).sum().backward()
    assert isinstance(layer.weight, nn.Parameter) and layer.weight.grad.dtype is torch.float64


@program("npu")
def test_random_numbers_follow_the_devices_generator():
    def draw(**options):
        return torch.rand(3, dtype=torch.float64, device="cuda", **options).tolist()

    torch.cuda.manual_seed(1)
    host, saved = torch.get_rng_state(), torch.cuda.get_rng_state()
    first, second = draw(), draw()
    torch.cuda.set_rng_state(saved)
    assert first == draw() != second and torch.equal(host, torch.get_rng_state())
    assert first != torch.tensor(first).tolist()  # more digits than float32 has
    assert len({tuple(draw(generator=torch.Generator("cuda").manual_seed(2))) for _ in "12"}) == 1


@program("npu", "mps", "mlu")
def test_files_stay_plain_and_exact():
    wide = torch.arange(8, dtype=torch.float64) + 2.0**-40
    x = wide.cuda()
    saved = [nn.Parameter(x), x[2:5], torch.complex(x, x).conj()]
    for zipped in (True, False):
        file = io.BytesIO()
        torch.save(saved, file, _use_new_zipfile_serialization=zipped)
        assert b"cudashim" not in file.getvalue() and b"cuda:0" in file.getvalue()
        for where in (None, "cpu"):
            whole, part, z = torch.load(io.BytesIO(file.getvalue()), where, weights_only=zipped)
            assert isinstance(whole, nn.Parameter) and whole.is_cuda == z.is_cuda == (not where)
            assert whole.tolist() == wide.tolist() == (-z.imag).tolist()
            part.zero_()
            assert whole[2:5].tolist() == [0, 0, 0]
    again = pickle.loads(pickle.dumps(x))
    assert again.is_cuda and torch.equal(again, x)


@program("mps")
def test_compiled_and_scripted_code_is_exact():
    def gaps(times, x):
        return (times.diff() + x.double() * 2.0**-40).cumsum(0), (times - 1.7e9).float() + 1

    times = torch.tensor([1.7e9, 1.7e9 + 5], dtype=torch.float64)
    x = torch.ones(1, device="cuda", requires_grad=True)
    functions = [torch.compile(gaps, backend="aot_eager", fullgraph=True)]
    source = "def f(t, x):\n    return t.diff() + x.to(torch.float64) * 2.0**-40, (t - 1.7e9).float() + 1\n"
    functions.append(torch.jit.CompilationUnit(source).f)
    for function in functions * 3:
        wide, narrow = function(times.cuda(), x)
        assert (wide.tolist(), narrow.tolist()) == ([5 + 2.0**-40], [1, 6]) and wide.is_cuda
        assert torch.autograd.grad(wide.sum(), x)[0].item() == 2.0**-40


@program("npu")
def test_the_report_counts_it_and_strict_or_a_capture_refuses_it():
    x = torch.ones(2, dtype=torch.float64).cuda()
    cudashim.install(report_file="report.json")
    (x + x + x).float()
    (row,) = [row for row in cudashim.report()["calls"] if row["call"].endswith("add.Tensor")]
    assert (row["count"], row["fidelity"]) == (2, "emulated") and row["seconds"] > 0
    assert "on the host" in row["reason"] and row["first_use"].startswith(__file__)
    with pytest.raises(RuntimeError, match="would not replay"):
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            x + x
    cudashim.install(strict=True)
    assert x.float().tolist() == [1, 1]
    with pytest.raises(RuntimeError, match=r"no float64.*strict"):
        x + x


def test_collectives_and_data_parallel_training_are_exact(tmp_path):
    launcher = ["torch.distributed.run", "--nproc_per_node=2", "--master_addr=127.0.0.1"]
    runner = ["-m", "cudashim.run", "--backend", "npu", "-m", *launcher]
    script = ROOT / "tests/programs/float64_on_two_ranks.py"
    done = python(
        *runner, f"--master_port={free_port()}", script, cwd=tmp_path, env=environment("npu")
    )
    assert results(done) == ["0", "1"]
