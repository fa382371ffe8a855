from ..suite import Judge, Suite

SUITE = Suite(
    "Mamba's selective scan",
    "state-spaces/mamba",
    "v2.3.0",
    files=["tests/ops/test_selective_scan.py"],
    flags=["--provide", "selective_scan_cuda,causal_conv1d,triton"],
    needs=["einops", "transformers", "triton"],
    paths=["."],
    judge=Judge([]),
)
