"""What the stand-ins' optimizer and norms cost: python benchmarks/fused_operators.py [backend]

Time is CPU time against torch's own on the same device. The two alternate within one run, and the
median ratio is reported.
"""

import statistics
import sys
import time
from functools import partial

import torch

import cudashim

ROWS, WIDTH = 512, 1024


def ratio(ours, theirs, rounds=61):
    def seconds(function):
        start = time.process_time()
        function()
        torch.cuda.synchronize()
        return time.process_time() - start

    pairs = [[seconds(f) for f in (ours, theirs)] for _ in range(rounds + 2)][2:]
    return f"{statistics.median(a / b for a, b in pairs):.2f}x"


def optimizer_table():
    from apex.optimizers import FusedAdam

    def step(kind, size):
        params = [torch.randn(size, device="cuda", requires_grad=True) for _ in range(300)]
        for param in params:
            param.grad = torch.randn_like(param)
        return kind(params, weight_decay=0.01).step

    print("| `FusedAdam`, against `AdamW(fused=True)` | A step |\n|---|---|")
    for size in (64, 16384):
        cell = ratio(step(FusedAdam, size), step(partial(torch.optim.AdamW, fused=True), size), 21)
        print(f"| 300 tensors of {size:,} | {cell} |", flush=True)


def norm_table():
    from apex.normalization import FusedLayerNorm, FusedRMSNorm
    from flash_attn.ops.triton.layer_norm import RMSNorm

    def run(layer, x, backward):
        with torch.set_grad_enabled(backward):
            out = layer(x)
        if backward:
            torch.autograd.grad(out, [x, *layer.parameters()], x)

    print(f"\n| {ROWS} rows of {WIDTH}, against torch's layer | Forward | With backward |")
    print("|---|---|---|")
    for name, ours, theirs in (
        ("apex's `FusedLayerNorm`", FusedLayerNorm, torch.nn.LayerNorm),
        ("apex's `FusedRMSNorm`", FusedRMSNorm, torch.nn.RMSNorm),
        ("flash_attn's `RMSNorm`", RMSNorm, torch.nn.RMSNorm),
    ):
        for dtype in (torch.float32, torch.bfloat16):
            x = torch.randn(ROWS, WIDTH, device="cuda", dtype=dtype, requires_grad=True)
            layers = [kind(WIDTH, eps=1e-5).to(x) for kind in (ours, theirs)]
            cells = [
                ratio(*(partial(run, each, x, back) for each in layers)) for back in (False, True)
            ]
            label = str(dtype).removeprefix("torch.")
            print(f"| {name}, {label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    cudashim.install(*sys.argv[1:2] or ["cpu"], quiet=True, provide=["flash_attn", "apex"])
    torch.set_num_threads(1)
    optimizer_table()
    norm_table()
