from ..suite import Cause, Judge, Suite, at_most

_SMALL = at_most(
    seqlen=200, seqlen_q=128, seqlen_k=339, hidden_size=768, in_features=1024, out_features=1024
)


def _admits(function, parameters):
    if "race_condition" in function:  # each repeats its problem 250 times
        return at_most(seqlen_q=1, d=32)(function, parameters)
    return _SMALL(function, parameters)


SUITE = Suite(
    "FlashAttention 2",
    "Dao-AILab/flash-attention",
    "v2.8.3",
    files=[
        "tests/test_flash_attn.py",
        "tests/test_rotary.py",
        "tests/losses/test_cross_entropy.py",
        "tests/ops/test_dropout_layer_norm.py",
        "tests/ops/test_fused_dense.py",
        "tests/ops/triton/test_layer_norm.py",
    ],
    flags=["--provide", "flash_attn,apex"],
    needs=["einops", "triton"],
    borrowed={
        "flash_attn.ops.triton.layer_norm:layer_norm_ref,rms_norm_ref": (
            "flash_attn/ops/triton/layer_norm.py"
        )
    },
    sample=4,
    admits=_admits,
    notes="""Sequences of over 200 tokens (128 queries and 339 keys, where they differ), norms wider
than 768 and dense layers wider than 1,024 are not drawn. The tests of the models and of the
tensor-parallel layers, which are not provided, are not run.""",
    judge=Judge(
        [
            Cause(
                "It counts compilations of the Triton kernel", "compilation_count", internal=True
            ),
            Cause(
                "Its copies of 128,256 classes' logits pass 8 GiB", "entropy", error="OutOfMemory"
            ),
        ],
        {
            "The test itself rules this combination out": (
                r": at line \d+|Softcap and dropout|precompute_lse only"
            )
        },
    ),
)
