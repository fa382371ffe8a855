from ..suite import Judge, Suite

SUITE = Suite(
    "Mamba's Triton kernels",
    "state-spaces/mamba",
    "e9594ce1",
    files=["tests/ops/triton/test_selective_state_update.py"],
    flags=["--provide", "triton"],
    needs=["triton", "einops", "transformers"],
    paths=["."],
    sample=2,
    notes="The folder's other three files are left out and have not been run: their sizes are "
    "fixed, at tens of millions of elements or more for each tensor.",
    judge=Judge(),
)
