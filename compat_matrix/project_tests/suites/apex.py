from ..suite import Judge, Suite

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
    judge=Judge([]),
)
