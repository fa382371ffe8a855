"""What Triton's interpreter and host-built CUDA extensions share: moving tensors, and the report."""
