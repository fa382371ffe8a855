"""The one extension that the tests share, since building is what costs."""

from pathlib import Path

from torch.utils import cpp_extension

SOURCES = [str(Path(__file__).with_name(name)) for name in ("language.cu", "operators.cu")]
FLAGS = ["-O3", "--use_fast_math", "-Xptxas -O3", "-gencode", "arch=compute_80,code=sm_80"]


def load():
    return cpp_extension.load("built", SOURCES, extra_cuda_cflags=[*FLAGS, "-DFROM_FLAGS=100"])


if __name__ == "__main__":
    load()
