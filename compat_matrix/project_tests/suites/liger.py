import math

from ..suite import Cause, Judge, Suite

_NAMES = """cross_entropy fused_linear_cross_entropy geglu group_norm jsd kl_div layer_norm rms_norm
    rope softmax swiglu"""
_SIZES = """B T V H N D bs sl hd bsz batch_size seq_len hidden_size intermediate_size size features
    num_channels num_embeddings embedding_dim num_q_heads head_dim n_rows n_cols"""
_MOST_ELEMENTS = 2**21


def _is_small(function, parameters):
    sizes = [parameters.get(name) or 1 for name in _SIZES.split()]
    sizes += parameters.get("shape", ())
    return math.prod(size for size in sizes if isinstance(size, int)) <= _MOST_ELEMENTS


SUITE = Suite(
    "Liger's Triton kernels",
    "linkedin/Liger-Kernel",
    "ead96b61",
    files=[f"test/transformers/test_{name}.py" for name in _NAMES.split()],
    flags=["--provide", "triton"],
    needs=["triton", "transformers"],
    paths=["src", "."],
    sample=1,
    admits=_is_small,
    notes="These are 11 of the files that test one of Liger's kernels against PyTorch. No "
    "combination of parameters is drawn whose sizes multiply to more than 2²¹.",
    judge=Judge(
        [
            Cause(
                "The test passes `device` to LlamaRotaryEmbedding, which transformers 5.27 refuses",
                ".",
                error="LlamaRotaryEmbedding",
            ),
        ]
    ),
)
