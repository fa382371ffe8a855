from ..suite import Cause, Judge, Suite, at_most

_PACKAGE = "causal_conv1d/causal_conv1d"
_SMALL = at_most(seqlen=1134, dim=2064)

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
    sample=8,
    admits=lambda function, given: "race_condition" not in function and _SMALL(function, given),
    notes="""Over 1,134 positions or 2,064 channels are not drawn, nor is the test that repeats
10,000 times.""",
    judge=Judge(
        [Cause("It expects the kernel's atomic sums to vary", "not_reproducible", internal=True)],
        {"The test itself rules this combination out": "Only channel_last"},
    ),
)
