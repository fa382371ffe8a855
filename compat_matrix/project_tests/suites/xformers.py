import math
import sys
import types

from ..suite import Cause, Judge, Suite, at_most

_SMALL = at_most(B=5, MAX_T=128, padding=44, Mq=1)


def _admits(function, parameters):
    for name, value in parameters.items():
        if name.endswith("B_Mq_Mkv_H_K_Kv") and math.prod(value[4:9]) > 2**26:
            return False
    return _SMALL(function, parameters)


def _prepare():
    """Give the stand-in what only the tests read: tolerances, sizes, and AMD's absent kernels."""
    import torch
    from xformers.ops import fmha, indexing

    def by_dtype(*values):
        return dict(zip((torch.float32, torch.float16, torch.bfloat16), values, strict=True))

    forward, backward = fmha.AttentionFwOpBase, fmha.AttentionBwOpBase
    forward.ERROR_ATOL, forward.ERROR_RTOL = by_dtype(3e-4, 4e-3, 2e-2), by_dtype(2e-5, 4e-4, 5e-3)
    backward.ERROR_ATOL, backward.ERROR_RTOL = by_dtype(9e-4, 0.2, 0.9), by_dtype(1e-4, 2e-2, 0.1)
    fmha.AttentionOpBase._TEST_BATCH_SIZES, fmha.AttentionOpBase._TEST_K = [1, 300], [32, 128]

    def module(name, **members):
        made = sys.modules[f"{fmha.__name__}.{name}"] = types.ModuleType(name)
        vars(made).update(members)
        setattr(fmha, name, made)

    def absent(base):
        return type("Absent", (base,), {"NAME": "ck", "is_available": staticmethod(bool)})

    module("ck", FwOp=absent(forward), BwOp=absent(backward))
    module("ck_splitk", **{f"FwOp_S{parts}": absent(forward) for parts in (1, 2, 4)})
    indexing.ScaledIndexAddFw = indexing.ScaledIndexAddBw = indexing.IndexSelect = forward
    # The tests import these at the top. Those that use one fail.
    module("dispatch", _dispatch_fw_priority_list=None)
    fmha.common.pack_fp8_tensorwise_per_head = fmha.triton_splitk.InputsFp8 = None


SUITE = Suite(
    "xFormers",
    "facebookresearch/xformers",
    "v0.0.32",
    files=["tests/test_mem_eff_attention.py", "tests/test_indexing.py", "tests/test_rmsnorm.py"],
    flags=["--provide", "xformers"],
    needs=["scipy", "triton"],
    prepare=_prepare,
    borrowed={"xformers.attn_bias_utils": "xformers/attn_bias_utils.py"},
    sample=5,
    admits=_admits,
    notes="""Problems of over 2²⁶ multiplications, and caches of over 128 positions, are not drawn.

The suite's file gives the stand-in what only the tests read: xFormers' tolerances and test sizes.
Their reference, `attn_bias_utils`, comes from the checkout, but builds its masks with the
stand-in's `materialize`, which other tests here compare with literal masks. Every kernel name takes
every mask here, so some combinations run that an NVIDIA machine would leave out. The files for
SwiGLU, `unbind` and merging import internals that are not provided, and are not run.""",
    judge=Judge(
        [
            Cause("It asks which CUDA kernel is chosen", "test_dispatch_decoding", internal=True),
            Cause(
                "It expects a CUDA kernel's refusal of a call that is computed here",
                "dropout_combine_flash_cutlass gqa_wrong_strides",
                internal=True,
                error="DID NOT RAISE",
            ),
        ],
        {
            "It is for AMD's GPUs": r"requires ROCM|-ck\]: operator wasn't built",
            "It needs compute capability 9.0, and 8.0 is reported": "requires sm90",
            "The test itself rules this combination out": (
                "incompatible with|doesn't make sense|undefined upper left|doesn't support|"
                "Can't create this mask inside compile"
            ),
        },
    ),
)
