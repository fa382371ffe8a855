"""What Triton's interpreter and host-built extensions share: moving tensors, and the report."""
