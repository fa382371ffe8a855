"""What the shim costs: python benchmarks/overhead.py

Each figure is the shim against the same work written natively for the backend, with the shim uninstalled.
The two are interleaved in one run, and the round with the median ratio is reported.
"""

import compileall
import json
import os
import resource
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

PACKAGE = Path(__file__).parent.parent / "cudashim"
CALLS = {
    "`x + x`": ("x + x", "x + x"),
    '`torch.empty(4, device="cuda")`': (
        "torch.empty(4, device='cuda')",
        "torch.empty(4, device='sim')",
    ),
    "`torch.empty(4)`": ("torch.empty(4)", "torch.empty(4)"),
    '`x.to("cuda")`, already there': ("x.to('cuda')", "x.to('sim')"),
    "`x.is_cuda`": ("x.is_cuda", "x.is_cuda"),
    "`x.device`": ("x.device", "x.device"),
}
STEP = """
optimizer.zero_grad()
torch.nn.functional.mse_loss(model({}), target).backward()
torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
optimizer.step()
"""


def row(work, added, ratio=None):
    print(f"| {work} | {'' if ratio is None else f'{ratio:.2f}x'} | {added} |", flush=True)


def median_pair(pairs, seconds=float):
    return sorted(pairs, key=lambda pair: seconds(pair[0]) / seconds(pair[1]))[len(pairs) // 2]


def compare(backend, statements, namespace, number, rounds):
    import cudashim

    def quickest(statement):
        return min(timeit.repeat(statement, globals=namespace, number=number, repeat=6)) / number

    pairs = []
    for _ in range(rounds):
        cudashim.uninstall()
        before = quickest(statements[1])
        cudashim.install(backend, quiet=True)
        exec("x.cuda()", namespace)
        pairs.append((quickest(statements[0]), before))
    return median_pair(pairs)


def in_process(backend):
    import torch

    import cudashim

    torch.set_num_threads(1)
    cudashim.install(backend, quiet=True)
    layers = [layer for _ in range(3) for layer in (torch.nn.Linear(64, 64), torch.nn.ReLU())]
    model = torch.nn.Sequential(*layers[:-1]).cuda()
    namespace = {"torch": torch, "model": model, "optimizer": torch.optim.AdamW(model.parameters())}
    namespace.update(
        batch=torch.randn(32, 64), target=torch.randn(32, 64).cuda(), x=torch.ones(4).cuda()
    )
    steps = {
        f"training step, {backend}": (STEP.format("target"), STEP.format("target")),
        f"the same with an upload, {backend}": (
            STEP.format("batch.to('cuda')"),
            STEP.format(f"batch.to({backend!r})"),
        ),
    }
    rows = {name: compare(backend, pair, namespace, 5, 151) for name, pair in steps.items()}
    if backend == "sim":
        rows.update(
            {name: compare(backend, pair, namespace, 2_000, 21) for name, pair in CALLS.items()}
        )
    for name, (shimmed, native) in rows.items():
        row(name, f"{(shimmed - native) * 1e9:+,.0f} ns", shimmed / native)


def peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        2**20 if sys.platform == "darwin" else 2**10
    )


def memory():
    import torch

    import cudashim

    cudashim.install("sim", quiet=True)
    marks = []
    for count in (10_000, 1_000_000):
        for _ in range(count):
            torch.empty(4, device="cuda")
        marks.append(peak_mib())
    row("memory after a million redirected calls", f"{marks[1] - marks[0]:+.1f} MiB")


START = """
import json, resource, sys, time
start = time.perf_counter()
{}
print(json.dumps([time.perf_counter() - start, resource.getrusage(0).ru_maxrss / 1024, "torch._dynamo" in sys.modules]))
"""
SHIMMED = "import cudashim; cudashim.install('sim', quiet=True); import torch; device = 'cuda'\n"
NATIVE = "import torch; from cudashim import _sim; _sim.load(); device = 'sim'\n"
CHECKPOINT = """
x = [torch.ones(2**24, device=device) for _ in range(16)]
torch.save(x, sys.argv[1]); del x; x = torch.load(sys.argv[1])
"""


def fresh(sources, rounds, *arguments):
    def measure(source):
        return json.loads(
            subprocess.check_output([sys.executable, "-c", START.format(source), *arguments])
        )

    return median_pair([list(map(measure, sources)) for _ in range(rounds)], lambda run: run[0])


def start_up():
    use = "torch.ones(1, device=device)"
    for name, baseline in (
        ("loading the simulator natively", NATIVE + use),
        ("`import torch` alone", "import torch"),
    ):
        shimmed, native = fresh((SHIMMED + use, baseline), 25)
        extra = f"{(shimmed[0] - native[0]) * 1e3:+.0f} ms, {shimmed[1] - native[1]:+.1f} MiB"
        row(
            f"start-up, against {name}",
            f"{extra}, {'' if shimmed[2] else 'no '}Dynamo",
            shimmed[0] / native[0],
        )
    with tempfile.TemporaryDirectory() as folder:
        shimmed, native = fresh(
            (SHIMMED + CHECKPOINT, NATIVE + CHECKPOINT), 1, os.path.join(folder, "big.pt")
        )
    row(
        "peak memory to save and load 1 GiB",
        f"{shimmed[1] - native[1]:+.1f} MiB",
        shimmed[1] / native[1],
    )
    line = (PACKAGE / "_startup/cudashim.pth").read_text()
    seconds = timeit.timeit(lambda: exec(line), number=200) / 200
    row("the `.pth` line, in a Python without the shim", f"{seconds * 1e3:+.2f} ms")


if __name__ == "__main__":
    if sys.argv[1:]:
        memory() if sys.argv[1] == "memory" else in_process(sys.argv[1])
    else:
        compileall.compile_dir(PACKAGE, quiet=1)  # as an installer does
        print("| work | ratio | added |\n|---|---|---|", flush=True)
        for part in ("sim", "cpu", "memory"):
            subprocess.run([sys.executable, __file__, part], check=True)
        start_up()
