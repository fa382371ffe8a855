"""The operators that flash_attn writes in Triton. These need none."""
