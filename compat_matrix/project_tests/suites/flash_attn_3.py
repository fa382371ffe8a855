from ..suite import Cause, Judge, Suite, at_most

_SMALL = at_most(seqlen_q=128, seqlen_k=256, seqlen=256, d=96)


def _admits(function, parameters):
    if "kvcache" in function:  # which has only larger heads
        return at_most(seqlen_q=64, seqlen_k=339)(function, parameters)
    return "race_condition" not in function and _SMALL(function, parameters)


SUITE = Suite(
    "FlashAttention 3",
    "Dao-AILab/flash-attention",
    "v2.8.3",
    files=["hopper/test_flash_attn.py"],
    flags=["--provide", "flash_attn,flash_attn_interface==3.0.0", "--capability", "9.0"],
    needs=["einops"],
    borrowed={"padding": "hopper/padding.py", "test_util": "hopper/test_util.py"},
    sample=14,
    admits=_admits,
    notes="""Over 128 queries, 256 keys or a head size of 96 are not drawn (for the cache, over 64
queries or 339 keys). Nor is the test of race conditions, which first fills 70 GiB.""",
    judge=Judge(
        [Cause("It reads the compiled operators' schemas", "bw_compatibility", internal=True)],
        {"The test itself rules this combination out": r": at line \d+"},
    ),
)
