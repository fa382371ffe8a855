"""A job that dies in CuPy, faiss's GPU index or ONNX Runtime's CUDA provider is told why."""

import pytest
from harness import run


@pytest.mark.parametrize(
    ("source", "what"),
    [
        ("import cupy", "CuPy"),
        ("import types; types.ModuleType('faiss').StandardGpuResources()", "faiss's GPU index"),
        ("assert 'CUDAExecutionProvider' in [], 'no CUDAExecutionProvider'", "CUDA provider"),
        ("import types; types.ModuleType('faiss').IndexFlatL3", None),
    ],
)
def test_the_last_line_says_that_there_is_no_stand_in(source, what):
    last = run(source, check=False).stderr.splitlines()[-1]
    assert (f"{what} needs an NVIDIA GPU, and has no stand-in" in last) == (what is not None)
    assert last.startswith("cudashim") == (what is not None)
