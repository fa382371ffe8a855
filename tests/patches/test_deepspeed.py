"""DeepSpeed's choice of accelerator and its default optimizer, on a skeleton of its modules."""

import pytest
from harness import run_forked

SKELETON = {
    "__init__.py": "",
    "accelerator/real_accelerator.py": (
        "import os, torch\n"
        "def choice(): return os.environ['DS_ACCELERATOR'], torch.ones(1).cuda().device.type"
    ),
    "ops/op_builder/builder.py": (
        "class OpBuilder:\n"
        "    def __init__(self, name): self.name = name\n"
        "    def load(self): return 'its own'"
    ),
}
CHOICE = """
import torch
from deepspeed.accelerator.real_accelerator import choice
from deepspeed.ops.op_builder.builder import OpBuilder
print(*choice(), OpBuilder("fused_adam").load() == "its own", OpBuilder("cpu_adam").load())
"""
ADAM = """
import torch
from deepspeed.ops.op_builder.builder import OpBuilder
adam = OpBuilder("fused_adam").load().multi_tensor_adam
torch.manual_seed(0)
for decoupled, kind in enumerate((torch.optim.Adam, torch.optim.AdamW)):
    for dtype, tolerance in ((torch.float32, 1e-6), (torch.bfloat16, 3e-2)):
        reference = torch.randn(50, dtype=torch.float64, requires_grad=True)
        optimizer = kind([reference], lr=0.1, betas=(0.8, 0.9), weight_decay=0.3)
        weight = reference.detach().to("cuda", dtype)
        state = [[weight], [torch.zeros_like(weight)], [torch.zeros_like(weight)]]
        for step in (1, 2, 3):
            reference.grad = torch.randn_like(reference)
            gradients = [reference.grad.to("cuda", dtype)]
            adam(2048, None, [gradients, *state], 0.1, 0.8, 0.9, 1e-8, step, decoupled, 1, 0.3)
            optimizer.step()
        torch.testing.assert_close(weight.cpu().double(), reference, atol=tolerance, rtol=tolerance)
"""


def output_of(source, backend, folder):
    files = {f"deepspeed/{name}": text for name, text in SKELETON.items()}
    for name, text in {**files, "program.py": source}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    done = run_forked(folder / "program.py", backend, folder)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "backend, expected",
    [
        pytest.param(backend, expected, marks=pytest.mark.xdist_group(backend))
        for backend, expected in (
            ("sim", "cuda cuda False"),
            ("npu", "npu npu True"),
        )
    ],
)
def test_the_accelerator_agrees_with_the_devices_that_it_sees(backend, expected, tmp_path):
    assert output_of(CHOICE, backend, tmp_path) == f"{expected} its own\n"


@pytest.mark.xdist_group("sim")
def test_fused_adam_matches_torch_s_in_float64(tmp_path):
    output_of(ADAM, "sim", tmp_path)
