import importlib.util
import io
import zipfile

import pytest
import torch
from harness import program

import cudashim


@program("sim", "npu")
def test_tracers_take_the_branch_that_eager_code_does():
    from torch.fx.experimental.proxy_tensor import make_fx

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(2, device="cuda"))

        def forward(self, x):
            y = x * self.weight
            answers = [x.device.type == "cuda", y.device == torch.device("cuda:0"), y.is_cuda]
            answers += [self.weight.device.type == "cuda", isinstance(y, torch.cuda.FloatTensor)]
            answers += [y.type() == "torch.cuda.FloatTensor", not y.cpu().is_cuda]
            return y.sum() * torch.tensor(answers, device=x.device) + torch.ones(7).to(y.device)

    net, x = Net(), torch.ones(2, device="cuda")
    graphs = {"export": torch.export.export(net, (x,), strict=False).module()}
    for mode in ("real", "fake", "symbolic"):
        graphs[mode] = make_fx(net, tracing_mode=mode, _allow_non_fake_inputs=True)(x)
    functional = torch.func.functionalize(net)
    graphs["functional"] = make_fx(functional, _allow_non_fake_inputs=True)(x)
    graphs["aot"] = __import__("functorch.compile").compile.aot_module(net, lambda g, _: g)
    for name, graph in graphs.items():
        assert graph(x).tolist() == net(x).tolist() == [3] * 7, name


@program()
def test_an_interpreted_symbolic_trace_reads_what_the_program_does():
    traced = torch.fx.symbolic_trace(lambda x: (x.is_cuda, x.device))
    assert torch.fx.Interpreter(traced).run(torch.ones(1).cuda()) == (True, torch.device("cuda:0"))


@program()
def test_forks_are_lowered_and_freezing_refuses_to_change_a_branch():
    def double(x):
        return x.cuda() * (2 if x.cuda().is_cuda else 3)

    class Forks(torch.nn.Linear):
        def forward(self, x):
            return torch.jit._wait(torch.jit._fork(double, x)) * (1 if x.is_cpu else 0)

    class AsksOfAWeight(torch.nn.Linear):
        def forward(self, x):
            return x * (2 if self.weight.t().is_cuda else 3)

    frozen = torch.jit.freeze(torch.jit.script(Forks(1, 1).cuda().eval()))
    assert frozen(torch.ones(1)).item() == 2
    with pytest.raises(RuntimeError, match="freezing"):
        torch.jit.freeze(torch.jit.script(AsksOfAWeight(1, 1).cuda().eval()))


@pytest.mark.skipif(not importlib.util.find_spec("onnxscript"), reason="needs onnxscript")
@program()
def test_onnx_export_takes_the_gpu_branch():
    import onnx

    class Net(torch.nn.Module):
        def forward(self, x):
            return x.sin() if x.device.type == "cuda" else x.cos()

    for dynamo in (True, False)[: 1 + hasattr(torch.jit, "trace")]:
        torch.onnx.export(Net().eval(), (torch.ones(2).cuda(),), "net.onnx", dynamo=dynamo)
        assert [node.op_type for node in onnx.load("net.onnx").graph.node] == ["Sin"]


@program()
def test_exported_programs_move_and_their_files_are_portable():
    from torch.export.passes import move_to_device_pass

    class Net(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x) + torch.ones(2, device=x.device)

    net, x = Net(2, 2), torch.ones(2)
    expected, exported = net(x), torch.export.export(net, (x,))
    for location, device in (("cuda", "cuda:0"), ({"cuda:0": "cuda:1"}, "cuda:1")):
        exported = move_to_device_pass(exported, location)
        result = exported.module()(x.to(device))
        assert cudashim.real_device(result) == cudashim.real_device(device)
    torch.export.save(exported, "net.pt2")
    with zipfile.ZipFile("net.pt2") as archive:
        graphs = b"".join(archive.read(n) for n in archive.namelist() if n.endswith(".json"))
    assert b'"sim"' not in graphs and (b'"cuda"' in graphs) == (not result.is_cpu)
    loaded = torch.export.load("net.pt2").module()(x.cuda(1))
    assert cudashim.real_device(loaded) == cudashim.real_device(1)
    torch.testing.assert_close(loaded.cpu(), expected)


@program()
def test_an_exported_autocast_region_names_cuda():
    class Net(torch.nn.Module):
        def forward(self, x):
            with torch.autocast("cuda", torch.bfloat16):
                return x @ x

    x = torch.ones(2, 2, device="cuda")
    exported = torch.export.export(Net(), (x,), strict=False)
    assert "'cuda'" in exported.graph_module.code and exported.module()(x).dtype is torch.bfloat16


@program()
def test_isinstance_compiles_with_several_types():
    def ask(x, other):
        half, single = torch.cuda.HalfTensor, torch.cuda.FloatTensor
        return x + 1, [
            isinstance(x, (half, single)),
            isinstance(x, (half, int)),
            isinstance(x, (int, (half, torch.Tensor))),
            isinstance(other, (single, int)),
        ]

    for x in (torch.ones(1).cuda(), torch.ones(1)):
        assert torch.compile(ask, backend="eager", fullgraph=True)(x, 3)[1] == ask(x, 3)[1]


@program()
def test_a_compiled_checkpoint_replays_its_dropout_mask():
    from torch.utils.checkpoint import checkpoint

    for reentrant in (False, True):

        def step(x, reentrant=reentrant):
            return checkpoint(lambda t: torch.dropout(t, 0.5, True), x, use_reentrant=reentrant)

        x = torch.ones(64, device="cuda", requires_grad=True)
        y = torch.compile(step, backend="aot_eager", fullgraph=True)(x)
        y.sum().backward()
        assert torch.equal(x.grad, y) and 0 < y.count_nonzero() < 64


@program("npu")
def test_checking_a_trace_needs_no_float64():
    cudashim.install(strict=True)
    net, x = torch.nn.Linear(2, 2).cuda(), torch.ones(2, device="cuda")
    assert torch.equal(torch.jit.trace(net, x)(x), net(x))
    with pytest.raises(RuntimeError, match="no float64"):
        x.double().sum()


@program()
def test_a_script_runs_inside_a_trace():
    @torch.jit.script
    def pad(x):
        return torch.cat([x.cuda(), torch.ones(x.size(0), device="cuda")])

    class Inner(torch.nn.Linear):
        def forward(self, x):
            return x[:2] @ self.weight + torch.ones(1, device=x.device) * x.size(0)

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = torch.jit.script(Inner(2, 2))

        def forward(self, x):
            return self.inner(pad(x)) * 2

    net, longer = Net().cuda(), torch.randn(5)
    traced = torch.jit.trace(net, torch.ones(2))
    saved = io.BytesIO(traced.save_to_buffer())
    with zipfile.ZipFile(saved) as archive:
        assert not any(b"sim" in archive.read(n) for n in archive.namelist() if n.endswith(".py"))
    saved.seek(0)
    for module in (traced, torch.jit.load(saved)):
        torch.testing.assert_close(module(longer), net(longer))
    assert len(torch.jit.trace(lambda x: pad(x) + 1, torch.ones(2))(longer)) == 10


@program("sim", "npu")
def test_packages_hold_cuda_models():
    from torch.package import PackageExporter, PackageImporter

    source = "import torch\ndef place(x): return x.cuda(), torch.cuda.is_available()\n"
    net, x = torch.nn.Linear(2, 2).cuda(1), torch.ones(2).cuda(1)
    net.where, net.make = x.device, torch.zeros
    with PackageExporter("net.pt") as exporter:
        exporter.extern("torch.**")
        exporter.save_pickle("model", "net.pkl", net)
        exporter.save_source_string("helpers", source)
    importer = PackageImporter("net.pt")
    loaded = importer.load_pickle("model", "net.pkl")
    assert torch.equal(loaded(x), net(x)) and loaded.make is torch.zeros
    assert importer.load_pickle("model", "net.pkl", map_location="cpu").weight.is_cpu
    moved, available = importer.import_module("helpers").place(torch.ones(1))
    assert available and cudashim.real_device(moved) == cudashim.real_device(0)
    pickled = importer.load_binary("model", "net.pkl")
    assert b"cudashim" not in pickled and (x.is_cpu or b"cuda:1" in pickled)


@program("sim", "npu")
def test_a_traced_network_follows_its_input():
    layers = torch.nn
    net = layers.Sequential(
        layers.Conv2d(1, 2, 3),
        layers.BatchNorm2d(2),
        layers.ConvTranspose2d(2, 2, 2),
        layers.Flatten(2),
        layers.Conv1d(2, 2, 3),
        layers.GRU(23, 4),
    )
    net, (example, other) = net.cuda().eval(), torch.randn(2, 1, 1, 6, 6).cuda()
    for with_gradients in (True, False):
        with torch.set_grad_enabled(with_gradients):
            torch.testing.assert_close(torch.jit.trace(net, example)(other), net(other))

    def pick(x):
        return x[:, :, torch.tensor([4, 1], device="cuda")][x[:, :, :2] > 0]

    torch.testing.assert_close(torch.jit.trace(pick, example)(other), pick(other))
