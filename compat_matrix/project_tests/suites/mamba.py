from ..suite import Judge, Suite, at_most

SUITE = Suite(
    "Mamba's Triton kernels",
    "state-spaces/mamba",
    "e9594ce1",
    files=[
        "tests/ops/triton/test_layernorm_gated.py",
        "tests/ops/triton/test_selective_state_update.py",
        "tests/ops/triton/test_ssd.py",
    ],
    flags=["--provide", "triton"],
    needs=["triton", "einops", "transformers"],
    paths=["."],
    sample=2,
    admits=at_most(d=2048),
    judge=Judge(),
)
