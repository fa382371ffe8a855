import io
import os
import subprocess
import sys
import zipfile

import pytest
import torch
from harness import program, run

import cudashim


@program("sim", "npu")
def test_compiled_code_takes_the_branch_that_eager_code_does():
    questions = [
        "x.is_cuda",
        "x.device",
        "getattr(x, 'device').type",
        "x.device == torch.device('cuda:0')",
        "str((x + 1).device)",
        "x.type()",
        "x.get_device()",
        "isinstance(x, torch.cuda.FloatTensor)",
        "torch.ones(1).is_cuda",
        "torch.cuda.is_available()",
        "torch.cuda.device_count()",
        "torch.cuda.current_device()",
        "torch.cuda.get_device_capability(x.device) >= (8, 0)",
        "torch.cuda.get_device_properties(0).major",
        "torch.cuda.get_device_name()",
        "torch.cuda.is_bf16_supported()",
        "torch.version.cuda",
        "torch.backends.cudnn.is_available()",
        "torch.backends.cuda.is_built()",
        "torch.is_autocast_enabled()",
        "torch.get_autocast_dtype('cuda')",
        "torch.accelerator.current_accelerator().type",
        "torch.distributed.is_nccl_available()",
    ]
    x = torch.ones(2, device="cuda")
    for question in questions:
        torch._dynamo.reset()
        function = eval(f"lambda x: (x + 1, {question})")
        compiled = torch.compile(function, backend="eager", fullgraph=True)
        assert compiled(x)[1] == function(x)[1], question


@program()
def test_placement_compiles_whole_and_once():
    from torch._dynamo.testing import CompileCounterWithBackend

    def legacy(host, x):
        with torch.cuda.device(x.device), torch.cuda.amp.autocast():
            half = x @ x
            low = torch.is_autocast_enabled()
        with torch.autocast("cuda", torch.bfloat16):
            brain = x @ x
        moved = (
            host.cuda()
            + host.to("cuda")
            + host.to(0)
            + host.to(x.device)
            + host.type(torch.cuda.FloatTensor)
        )
        made = (
            torch.ones(2, device="cuda")
            + x.new_ones(2, device=x.device)
            + torch.cuda.FloatTensor([1, 2])
        )
        torch.cuda.synchronize()
        return half, brain, moved + made + low, torch.zeros(2, device="cuda:1")

    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(legacy, backend=counter, fullgraph=True)
    for _ in range(3):
        inputs = torch.randn(2), torch.randn(2, 2, device="cuda", requires_grad=True)
        torch.testing.assert_close(compiled(*inputs), legacy(*inputs))
    assert counter.frame_count == 1


@program()
def test_device_contexts_compile():
    def legacy(x):
        with torch.cuda.device(1):
            other = torch.ones(2, device="cuda")
        return other, torch.ones(2) + x

    x = torch.ones(2, device="cuda")
    with torch.device("cuda"):
        whole = hasattr(torch._dynamo.variables.ctx_manager, "AcceleratorDeviceIndexVariable")
        other, total = torch.compile(legacy, backend="aot_eager", fullgraph=whole)(x)
    assert (other.device.index, total.device.index, torch.cuda.current_device()) == (1, 0, 0)


@program()
def test_compiled_answers_follow_native_blocks_and_graph_breaks():
    @torch.compile(backend="eager")
    def branch(x):
        return x + 1 if x.is_cuda else x - 1

    @torch.compile(backend="eager")
    def with_breaks(x):
        with torch.cuda.stream(torch.cuda.Stream()):
            y = x * 2
        torch.cuda.manual_seed(4)
        return y + torch.cuda.memory_allocated() if y.is_cuda else y

    x = torch.zeros(1, device="cuda")
    assert [branch(x).item(), cudashim.native()(branch)(x).item(), branch(x).item()] == [1, -1, 1]
    assert with_breaks(x).item() > 0 and torch.cuda.initial_seed() == 4


def test_dynamo_may_be_imported_before_install():
    source = """
        import torch, torch._dynamo, cudashim
        torch.compile(lambda x: x + torch.ones(1), backend="eager")(torch.ones(1))
        cudashim.install("sim")
        def f(x):
            with torch.autocast("cuda"):
                return x.cuda() @ torch.ones(2, 2, device="cuda") if torch.cuda.is_available() and x.cuda().is_cuda else x
        y = torch.compile(f, backend="aot_eager", fullgraph=True)(torch.ones(2, 2))
        print(cudashim.real_device(y), y.dtype)
    """
    assert run(source, shim=False).stdout == "sim:0 torch.float16\n"


@program("cpu")
def test_the_default_compiler_trains_degrades_with_a_reason_and_hits_its_cache():
    from torch._dynamo.utils import counters

    os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.path.abspath("cache")
    cudashim.install(report_file="report.json")
    weight = torch.ones(2, device="cuda", requires_grad=True)
    for _ in range(2):
        torch._dynamo.reset()
        torch.compile(lambda w: (w * torch.arange(2, device="cuda")).sum(), mode="reduce-overhead")(
            weight
        ).backward()
    reasons = " ".join(row["reason"] for row in cudashim.report()["calls"])
    assert weight.grad.tolist() == [0, 2] and "CUDA graphs" in reasons
    assert counters["inductor"]["fxgraph_cache_hit"] > 0 and torch.sim.kernel_count() > 0


@program()
def test_export_and_fx_do_not_refer_to_the_shim():
    class Net(torch.nn.Module):
        def forward(self, x):
            return x.cuda() + torch.ones(2, device="cuda") + torch.zeros_like(x, device="cuda:0")

    for strict in (False, True):
        exported = torch.export.export(Net(), (torch.ones(2),), strict=strict)
        assert (
            exported.module()(torch.ones(2)).tolist() == [2, 2]
            and "cudashim" not in exported.graph_module.code
        )
        buffer = io.BytesIO()
        torch.export.save(exported, buffer)
        assert b"cudashim/" not in buffer.getvalue() and b"cudashim." not in buffer.getvalue()
    traced = torch.fx.symbolic_trace(Net())
    assert (
        cudashim.real_device(traced(torch.ones(2))) == cudashim.real_device(0)
        and "cudashim" not in traced.code
    )


@program()
def test_scripted_code_agrees_with_eager_code():
    def legacy(x, where: str, scale: float = 2.0):
        y = x.cuda()
        y += 1
        if y.is_cuda and y.device.type == "cuda" and y.device == torch.device("cuda:0"):
            y = y * scale
        for _ in range(2):
            y = y + torch.ones(2, device=y.device) + x.to(where)
        return y, x.is_cuda

    scripted, x = torch.jit.script(legacy), torch.zeros(2)
    for _ in range(4):  # the executor optimises after a few runs
        torch.testing.assert_close(scripted(x, "cuda"), legacy(x, "cuda"))
        torch.testing.assert_close(scripted(x, scale=3.0, where="cuda:0"), legacy(x, "cuda:0", 3.0))
    assert x.tolist() == [0, 0] and "torch.cuda(x)" in scripted.code
    with pytest.raises(RuntimeError, match="where"):
        scripted(x)


@program()
def test_torchscript_files_are_portable():
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.note = torch.nn.Linear(2, 2).cuda(1), "sim:1"
            self.register_buffer("host", torch.ones(()))

        def forward(self, x):
            return self.layer(x.to("cuda:1")) + torch.ones(2, device="cuda:1") * self.host

    net, x = Net(), torch.ones(2)
    torch.jit.trace(net, x).save("traced.pt")
    torch.jit.save(torch.jit.script(net), "scripted.pt")
    for path in ("traced.pt", "scripted.pt"):
        with zipfile.ZipFile(path) as archive:
            text = b"".join(
                archive.read(name)
                for name in archive.namelist()
                if name.endswith((".py", "data.pkl"))
            )
        assert b"cuda:1" in text and text.count(b"sim:") == (path == "scripted.pt")
        with open(path, "rb") as file:
            for loaded in (torch.jit.load(path), torch.jit.load(file)):
                assert (
                    torch.equal(loaded(x), net(x))
                    and loaded.host.is_cpu
                    and loaded.layer.bias.device.index == 1
                )
    assert loaded.note == "sim:1"
    plain = {key: value for key, value in os.environ.items() if "CUDASHIM" not in key}
    subprocess.run(
        [
            sys.executable,
            "-c",
            "from torch.jit._serialization import load; load('traced.pt', 'cpu')",
        ],
        env=plain,
        check=True,
    )
