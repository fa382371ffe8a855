"""What the shim adds to a call and to a training step.

    python benchmarks/overhead.py                   sim and every vendor's profile
    python benchmarks/overhead.py npu mps           only these
    python benchmarks/overhead.py --backend npu     an installed plugin

Each figure is the shimmed CUDA program over the same work ported by hand, with the shim
uninstalled. The two alternate in one process, on one core, and the median of the rounds' ratios is
reported. The last row is the ported step over itself, which shows the noise. `cpu` is the
same device as `sim`, so it has no column unless it is named.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from compat_matrix import profiles

STEP = """
optimizer.zero_grad()
torch.nn.functional.mse_loss(model({}), target).backward()
torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
optimizer.step()
"""
# A name: the statement, the calls in one timing, and the bar.
WORK = {
    "small training step": (STEP.format("target"), 1, 1.03),
    "the step with an upload": (STEP.format("batch.to('cuda')"), 1, None),
    '`torch.empty(4, device="cuda")`': ("torch.empty(4, device='cuda')", 300, 1.3),
    "`torch.empty(4)`": ("torch.empty(4)", 500, 1.15),
    '`x.to("cuda")`, already there': ("x.to('cuda')", 1000, 2.0),
    "`x.is_cuda`": ("x.is_cuda", 3000, 4.0),
    "`x.device`": ("x.device", 3000, 4.0),
    "`is_cuda` of a host tensor": ("batch.is_cuda", 3000, 4.0),
    "`device` of a host tensor": ("batch.device", 3000, 4.0),
}
# A name: two statements that both run under the shim, the calls in one timing, and the bar.
PAIRS = {
    '`x.cuda()` over `x.to("cuda")`, already there': ("x.cuda()", "x.to('cuda')", 1000, 1.5),
}

NOISE = "the ported step over itself"
REPEATS = 25


def measure(backend, rounds):
    import warnings

    import torch

    import cudashim

    warnings.simplefilter("ignore", cudashim.CudaShimWarning)
    torch.set_num_threads(1)
    if hasattr(os, "sched_setaffinity"):  # or the time depends on where autograd's thread wakes
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    cudashim.install(backend, quiet=True)
    layers = [layer for _ in range(3) for layer in (torch.nn.Linear(64, 64), torch.nn.ReLU())]
    model = torch.nn.Sequential(*layers[:-1]).cuda()
    names = {"__name__": "program", "torch": torch, "model": model, "batch": torch.randn(32, 64)}
    names.update(optimizer=torch.optim.AdamW(model.parameters()), target=torch.randn(32, 64).cuda())
    names.update(x=torch.ones(4).cuda())
    real = cudashim.real_device(names["x"]).type

    def quickest(code, number, device):
        timer = timeit.Timer(code.replace("'cuda'", repr(device)), globals=names)
        # Patching a class makes Python specialise the code that uses it afresh, over many calls.
        return min(timer.repeat(2 * REPEATS, number)[REPEATS:])

    def ratio(code, number, shimmed=True):
        cudashim.uninstall()
        ported = quickest(code, number, real)
        cudashim.install(backend, quiet=True)
        if not shimmed:
            cudashim.uninstall()
        return quickest(code, number, "cuda" if shimmed else real) / ported

    work = {name: (code, number) for name, (code, number, _) in WORK.items()}
    work[NOISE] = (STEP.format("target"), 1, False)
    figures = {
        name: statistics.median(
            quickest(first, number, "cuda") / quickest(second, number, "cuda")
            for _ in range(1 + rounds // 5)
        )
        for name, (first, second, number, _) in PAIRS.items()
    }
    for name, how in work.items():
        times = rounds if how[1] == 1 else 1 + rounds // 5
        figures[name] = statistics.median(ratio(*how) for _ in range(times))
    return figures


def in_new_process(backend, rounds, as_profile):
    with tempfile.TemporaryDirectory() as plugins:
        environment = dict(os.environ)
        if as_profile:
            environment["PYTHONPATH"] = str(profiles.install(backend, plugins))
        command = [sys.executable, __file__, "--measure", backend, "--rounds", str(rounds)]
        return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("columns", nargs="*", default=["sim", *profiles.PACKAGES])
    parser.add_argument("--backend")
    parser.add_argument("--rounds", type=int, default=101, help="of a step; a call gets a fifth")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(options.measure, options.rounds)))
        return
    columns = {
        name: in_new_process(
            name, options.rounds, not options.backend and name in profiles.PACKAGES
        )
        for name in ([options.backend] if options.backend else options.columns)
    }
    print(f"| work | bar | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 2)}")
    for name, (*_, bar) in {**WORK, **PAIRS, NOISE: (None,)}.items():
        figures = " | ".join(f"{column[name]:.2f}" for column in columns.values())
        print(f"| {name} | {bar or ''} | {figures} |")


if __name__ == "__main__":
    main()
