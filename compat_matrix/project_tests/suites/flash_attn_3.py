from ..suite import Judge, Suite, at_most

SUITE = Suite(
    "FlashAttention 3",
    "Dao-AILab/flash-attention",
    "v2.8.3",
    files=["hopper/test_flash_attn.py"],
    flags=["--provide", "flash_attn,flash_attn_interface==3.0.0", "--capability", "9.0"],
    needs=["einops"],
    borrowed={"padding": "hopper/padding.py", "test_util": "hopper/test_util.py"},
    sample=8,
    admits=at_most(seqlen_q=128, seqlen_k=256, seqlen=256, d=128),
    judge=Judge([]),
)
