from ..suite import Suite

SUITE = Suite(
    "PyTorch's tutorial extension",
    "pytorch/extension-cpp",
    "0ec4969c",
    files=["test/test_extension.py"],
    flags=["--provide", "nvcc"],
    needs=["expecttest"],
    paths=["."],
    notes="Build it first, in the checkout: `cudashim run --provide nvcc setup.py build_ext -i`.",
)
