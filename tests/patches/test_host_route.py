"""Operators that a device lacks or refuses, and the rest of what a vendor's device gets wrong."""

import pickle

import pytest
import torch
from harness import program, run

import cudashim


@program("npu")
def test_a_complex_table_is_read_on_the_device_and_written_through_the_host():
    def work(device):
        table = torch.polar(torch.ones(4, 3), torch.arange(12.0).view(4, 3)).to(device)
        table.requires_grad_()
        rows = torch.tensor([3, 0, 3], device=device)
        read = [table[rows], table[:, rows % 3], table[table.real > 0], table.conj()[rows, [0]]]
        read += [table.gather(dim, rows.view(1, 3) % 3) for dim in (0, -1)]
        (gradient,) = torch.autograd.grad(read[0].imag.sum(), table)
        written = table.detach().clone()
        written[rows[:2]] = 2j
        return [*read, gradient, written, written.index_add(0, rows, read[0])]

    cudashim.install(report_file="report.json")
    torch.testing.assert_close(work("cuda"), work("cpu"), check_device=False, rtol=0, atol=0)
    rows = {row["call"].removeprefix("torch.ops.aten."): row for row in cudashim.report()["calls"]}
    assert "seconds" not in rows["index.Tensor"] and rows["index_add.default"]["seconds"] > 0
    assert "host" in rows["index_add.default"]["reason"]
    cudashim.install(strict=True)
    z, first = torch.ones(2, dtype=torch.complex64).cuda(), torch.tensor([0]).cuda()
    assert z[first].tolist() == [1] and z.real.index_add(0, first, z.real[:1]).tolist() == [2, 1]
    with pytest.raises(RuntimeError, match=r"index_add.* on the host.*strict"):
        z.index_add(0, first, z[:1])


@pytest.mark.parametrize("backend", ["musa", "mps"])
def test_a_missing_kernel_is_served_in_every_form(backend):
    """MUSA has no fallback. MPS's is switched on as torch loads, and this program imports it first."""
    source = """
        import pytest, torch
        library = torch.library.Library("mine", "DEF")
        def define(schema, kernel):
            library.define(schema)
            library.impl(schema.partition("(")[0], kernel, "CPU")
        define("twice(Tensor x) -> (Tensor, Tensor[])", lambda x: (x * 2, [x.sum()]))
        define("twice_(Tensor(a!) x) -> Tensor(a!)", lambda x: x.mul_(2))
        define("twice.out(Tensor x, *, Tensor(a!) out) -> Tensor(a!)", lambda x, out: torch.mul(x, 2, out=out))
        define("plus(Tensor x, Tensor y) -> Tensor", torch.add)
        define("first(Tensor(a) x) -> Tensor(a)", lambda x: x[0])
        import cudashim
        cudashim.install(BACKEND, report_file="report.json")
        mine, x, out = torch.ops.mine, torch.ones(2, 2, device="cuda"), torch.empty(0, device="cuda")
        column = x[:, 0]
        assert mine.twice_(column) is column and x.tolist() == [[2, 1], [2, 1]]
        doubled, (total,) = mine.twice(x)
        assert mine.twice(x, out=out) is out and out.tolist() == doubled.tolist() == [[4, 2], [4, 2]]
        assert doubled.is_cuda and total.is_cuda and total.item() == 6
        with pytest.raises(RuntimeError, match="same device"):
            mine.plus(x, x.cpu())
        with pytest.raises(NotImplementedError, match="it is a view"):
            mine.first(x)
        print(*sorted(row["call"] for row in cudashim.report()["calls"] if "seconds" in row))
        cudashim.install(strict=True)
        with pytest.raises(RuntimeError, match="no kernel for it.*strict"):
            mine.twice(x)
    """
    forms = ("twice.default", "twice.out", "twice_.default")
    assert run(
        source.replace("BACKEND", repr(backend)), backend=backend, shim=False
    ).stdout.split() == [f"torch.ops.mine.{form}" for form in forms]


@program("cpu", "npu", "mlu")
def test_an_index_alone_is_cudas_device_for_legacy_code_only():
    import numpy as np

    made = [torch.device(0), torch.device(np.int64(0)), torch.device(device=0)]
    assert made == [torch.device("cuda:0")] * 3 == [torch.ones(1, device=made[0]).device] * 3
    assert type(made[0]) is torch.device and torch.device("cpu", 1).index == 1
    for bad, error in ((-1, RuntimeError), (0.5, TypeError)):
        with pytest.raises(error):
            torch.device(bad)
    real, pickled = cudashim.real_device("cuda:0"), pickle.dumps(made[0])
    with cudashim.native():
        assert torch.device(0) == real
    cudashim.uninstall()
    assert pickle.dumps(torch.device("cuda:0")) == pickled and torch.device(0) == real
    assert type(vars(torch.device)["__new__"]) is type(len)


@program("sim")
def test_compiled_code_agrees_about_an_index_alone():
    def branch(x):
        return x + (torch.device(0).type == "cuda") + (x.device == torch.device(0))

    assert torch.compile(branch, backend="eager", fullgraph=True)(torch.ones(1).cuda()).item() == 3
