"""How scan's time grows with a repository: python benchmarks/scan.py

The files are generated. Each has about 150 lines, and imports and calls two others, so that all are
on the entry point's path. A row is one whole command, with the import of torch.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SIZES = (1, 500, 2000)
HEAD = """\
import torch
import torch.nn.functional as F
from torch import nn

from . import part{left}, part{right}

try:
    from flash_attn import flash_attn_func
except ImportError:
    flash_attn_func = None


def build(width):
    return [Block0(width), part{left}.build(width), part{right}.build(width)]
"""
BLOCK = '''

class Block{number}(nn.Module):
    """Attention, then a feed-forward layer."""

    def __init__(self, width, heads=8):
        super().__init__()
        self.heads = heads
        self.project = nn.Linear(width, 3 * width)
        self.output = nn.Linear(width, width)

    def forward(self, x):
        batch, length, width = x.shape
        q, k, v = self.project(x).view(batch, length, 3, self.heads, -1).unbind(2)
        with torch.cuda.amp.autocast():
            if flash_attn_func is not None:
                y = flash_attn_func(q, k, v, causal=True)
            else:
                y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return x + self.output(y.reshape(batch, length, width))
'''


def generate(root, count):
    (root / ".git").mkdir()
    (root / "model").mkdir()
    (root / "model" / "__init__.py").touch()
    (root / "train.py").write_text("from model import part0\n\npart0.build(64)\n")
    blocks = "".join(BLOCK.format(number=number) for number in range(7))
    for number in range(count):
        head = HEAD.format(left=(2 * number + 1) % count, right=(2 * number + 2) % count)
        (root / "model" / f"part{number}.py").write_text(head + blocks)


def seconds(*arguments):
    """Elapsed, and on all cores together."""
    command = [sys.executable, "-m", "cudashim", "scan", "--backend", "npu", *arguments]
    started, before = time.perf_counter(), os.times()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started, sum(os.times()[2:4]) - sum(before[2:4])


def main():
    print("| Files | Scanned as | Seconds | CPU seconds | CPU ms for each further file |")
    print("|---|---|---|---|---|")
    start_up = {}
    for count in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            generate(Path(folder), count)
            for name, path in {"a folder": folder, "an entry point": f"{folder}/train.py"}.items():
                elapsed, cpu = seconds(path)
                each = (cpu - start_up.setdefault(name, cpu)) / count * 1000
                print(
                    f"| {count:,} | {name} | {elapsed:.1f} | {cpu:.1f} | {each:.1f} |", flush=True
                )


if __name__ == "__main__":
    main()
