"""What exact float64 costs on a device without it, as ratios to `--float64 narrow`.

    python benchmarks/float64.py                  the simulator, under the npu profile
    python benchmarks/float64.py --backend npu    an installed plugin

The two settings alternate in one process, and the quickest timing of each is taken.
"""

import argparse
import sys
import tempfile
import timeit
import warnings
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

import cudashim
from compat_matrix import profiles

SIZES = (16, 100_000, 4_000_000)
# A statement, and its bar.
WORK = {
    "torch.from_numpy(a).cuda().float()": 1.2,
    "y = torch.from_numpy(a).cuda(); y = y.float()": None,
    "x * x": None,
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--backend")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    plugins = tempfile.TemporaryDirectory()
    if options.backend is None:
        sys.path.insert(0, str(profiles.install("npu", plugins.name)))
    import numpy as np
    import torch

    warnings.simplefilter("ignore", cudashim.CudaShimWarning)
    torch.set_num_threads(1)

    def seconds(statement, size, float64):
        cudashim.install(options.backend or "npu", quiet=True, float64=float64)
        names = {"__name__": "program", "torch": torch, "a": np.ones(size)}
        names["x"] = torch.from_numpy(names["a"]).cuda()
        return min(timeit.repeat(statement, globals=names, number=1 + 2000 // size, repeat=5))

    print(f"| work | bar | {' | '.join(f'{size:,} numbers' for size in SIZES)} |")
    print("|---" * (len(SIZES) + 2) + "|")
    for statement, bar in WORK.items():
        ratios = []
        for size in SIZES:
            pairs = [
                [seconds(statement, size, setting) for setting in ("exact", "narrow")]
                for _ in range(options.rounds)
            ]
            exact, narrow = map(min, zip(*pairs, strict=True))
            ratios.append(f"{exact / narrow:.2f}")
        print(f"| `{statement}` | {bar or ''} | {' | '.join(ratios)} |")


if __name__ == "__main__":
    main()
