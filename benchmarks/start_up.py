"""What the shim adds to start-up and memory, on sim: python benchmarks/start_up.py

The shimmed and the native process alternate, and the pair with the median ratio is reported.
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


def row(work, added, ratio=None):
    print(f"| {work} | {'' if ratio is None else f'{ratio:.2f}x'} | {added} |", flush=True)


def median_pair(pairs, seconds=float):
    return sorted(pairs, key=lambda pair: seconds(pair[0]) / seconds(pair[1]))[len(pairs) // 2]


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
seconds = time.perf_counter() - start
print(json.dumps([seconds, resource.getrusage(0).ru_maxrss / 1024, "torch._dynamo" in sys.modules]))
"""
SHIMMED = "import cudashim; cudashim.install('sim', quiet=True); import torch; device = 'cuda'\n"
NATIVE = "import torch; from cudashim import _device; _device.load(); device = 'sim'\n"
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
        shimmed, native = fresh((SHIMMED + use, baseline), 15)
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
    line = (PACKAGE / "_lifecycle/startup/cudashim.pth").read_text()
    seconds = timeit.timeit(lambda: exec(line), number=200) / 200
    row("the `.pth` line, in a Python without the shim", f"{seconds * 1e3:+.2f} ms")


if __name__ == "__main__":
    if sys.argv[1:]:
        memory()
    else:
        compileall.compile_dir(PACKAGE, quiet=1)  # as an installer does
        print("| work | ratio | added |\n|---|---|---|", flush=True)
        subprocess.run([sys.executable, __file__, "memory"], check=True)
        start_up()
