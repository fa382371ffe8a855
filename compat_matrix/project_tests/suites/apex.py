import re

from ..suite import Cause, Judge, Suite

SUITE = Suite(
    "apex: optimizers and norms",
    "NVIDIA/apex",
    "6424da3b",
    files=[
        "tests/L0/run_optimizers/test_adam.py",
        "tests/L0/run_optimizers/test_fused_novograd.py",
        "tests/L0/run_optimizers/test_fused_optimizer.py",
        "tests/L0/run_optimizers/test_lamb.py",
        "tests/L0/run_fused_layer_norm/test_fused_layer_norm.py",
    ],
    flags=["--provide", "apex"],
    needs=["expecttest"],
    paths=["tests/L0/run_optimizers"],
    admits=lambda function, _: not re.search(r"batch_size_65536|multi_params$", function),
    notes="Tests of over 30 million elements are not run: `multi_params`, batches of 65,536.",
    judge=Judge(
        [
            Cause(
                "It expects the CUDA kernel's refusal of tensors on two devices",
                "different_devices_throws",
                internal=True,
            ),
        ],
        {
            "apex has switched it off": "No longer support|Disable until|not numerically correct",
            "It needs more than 8 GiB on a GPU": "Insufficient cuda memory",
            "It needs onnxscript, which was not installed": "onnxscript",
        },
    ),
)
