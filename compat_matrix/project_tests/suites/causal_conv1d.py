from ..suite import Judge, Suite, at_most

_PACKAGE = "causal_conv1d/causal_conv1d"

SUITE = Suite(
    "causal-conv1d",
    "Dao-AILab/causal-conv1d",
    "v1.6.1",
    files=["tests/test_causal_conv1d.py"],
    flags=["--provide", "causal_conv1d"],
    needs=["einops"],
    borrowed={
        "causal_conv1d.causal_conv1d_interface:causal_conv1d_ref,causal_conv1d_update_ref": (
            f"{_PACKAGE}_interface.py"
        ),
        "causal_conv1d.causal_conv1d_varlen:causal_conv1d_varlen_states_ref": (
            f"{_PACKAGE}_varlen.py"
        ),
    },
    sample=12,
    admits=at_most(seqlen=1134, dim=2064),
    judge=Judge([]),
)
