from ..suite import Judge, Suite

_NAMES = """broadcasting gather multi_gpu scatter segment zero_tensors composite/logsumexp
    composite/softmax composite/std"""

SUITE = Suite(
    "pytorch_scatter",
    "rusty1s/pytorch_scatter",
    "648dda3c",
    files=[
        f"test/{folder}{slash}test_{name}.py"
        for folder, slash, name in (each.rpartition("/") for each in _NAMES.split())
    ],
    flags=["--provide", "nvcc"],
    paths=["."],
    notes="Build it first, in the checkout: "
    "`FORCE_ONLY_CUDA=1 cudashim run --provide nvcc setup.py build_ext -i`. "
    "That build holds the CPU kernels too, and about half of the tests are of those.",
    judge=Judge(),
)
