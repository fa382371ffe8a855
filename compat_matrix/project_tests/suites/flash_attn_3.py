from ..suite import Cause, Judge, Suite, at_most

SUITE = Suite(
    "FlashAttention 3",
    "Dao-AILab/flash-attention",
    "v2.8.3",
    files=["hopper/test_flash_attn.py"],
    flags=["--provide", "flash_attn,flash_attn_interface==3.0.0", "--capability", "9.0"],
    needs=["einops"],
    borrowed={"padding": "hopper/padding.py", "test_util": "hopper/test_util.py"},
    sample=14,
    admits=at_most(seqlen_q=128, seqlen_k=256, seqlen=256, d=96),
    notes="""Over 128 queries, 256 keys or a head size of 96 are not drawn. That leaves out the
test of the cache, whose heads have 128.""",
    judge=Judge(
        [
            Cause("It first fills 70 GiB of the GPU", "race_condition", error="OutOfMemory"),
            Cause("It reads the compiled operators' schemas", "bw_compatibility", internal=True),
        ],
        {"The test itself rules this combination out": r": at line \d+"},
    ),
)
