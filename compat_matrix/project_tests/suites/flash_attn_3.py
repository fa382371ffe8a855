from ..suite import Judge, Suite, at_most

_SMALL = at_most(seqlen_q=128, seqlen_k=256, seqlen=256, d=96)

SUITE = Suite(
    "FlashAttention 3",
    "Dao-AILab/flash-attention",
    "v2.8.3",
    files=["hopper/test_flash_attn.py"],
    flags=["--provide", "flash_attn,flash_attn_interface==3.0.0", "--capability", "9.0"],
    needs=["einops"],
    borrowed={"padding": "hopper/padding.py", "test_util": "hopper/test_util.py"},
    sample=14,
    admits=lambda function, given: "race_condition" not in function and _SMALL(function, given),
    notes="""Over 128 queries, 256 keys or a head size of 96 are not drawn, nor is the test of race
conditions, which first fills 70 GiB.""",
    judge=Judge(fair_skips={"The test itself rules this combination out": r": at line \d+"}),
)
