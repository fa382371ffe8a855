"""What O1 does to each of torch's functions, as of apex 25.04. It differs from torch's autocast.

A name under `torch` stands for the Tensor method of that name too.
"""

_CONVOLUTIONS = "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d conv_tbc"

IN_FLOAT16 = {
    "torch": f"{_CONVOLUTIONS} prelu addmm addmv addr matmul mm mv addbmm baddbmm bmm",
    "Tensor": "__matmul__",
    "functional": f"{_CONVOLUTIONS} linear",
}
IN_FLOAT32 = {
    "torch": """acos asin cosh cumprod cumsum dist erfinv exp expm1 log log10 log2 norm pow prod
        reciprocal renorm rsqrt sinh std sum tan var""",
    "Tensor": "__ipow__ __pow__ __rpow__ cpu",
    "functional": """binary_cross_entropy_with_logits cosine_embedding_loss cosine_similarity
        cross_entropy ctc_loss gelu grid_sample group_norm hinge_embedding_loss interpolate kl_div
        l1_loss layer_norm local_response_norm log_softmax margin_ranking_loss mse_loss
        multi_margin_loss multilabel_margin_loss multilabel_soft_margin_loss nll_loss normalize
        poisson_nll_loss smooth_l1_loss soft_margin_loss softmax softmin softplus
        triplet_margin_loss""",
}
# In float32 if that is mixed with float16, even where the float32 tensor has no dimensions.
PROMOTED = {
    "torch": """add addcdiv addcmul atan2 bilinear cat cross div dot eq equal ge gt le lt mul ne
        stack""",
    "Tensor": """__add__ __div__ __eq__ __ge__ __gt__ __iadd__ __idiv__ __imul__ __isub__
        __itruediv__ __le__ __lt__ __mul__ __ne__ __radd__ __rdiv__ __rmul__ __rsub__ __rtruediv__
        __sub__ __truediv__""",
}
# In float16, but only where nn's recurrent layers call them.
RECURRENT = [
    f"{kind}{cell}" for kind in "gru lstm rnn_relu rnn_tanh".split() for cell in ("", "_cell")
]
