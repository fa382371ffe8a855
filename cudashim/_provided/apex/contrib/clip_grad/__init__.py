"""apex's is a faster copy of torch's."""

from torch.nn.utils import clip_grad_norm_

__all__ = ["clip_grad_norm_"]
