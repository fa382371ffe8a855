"""CUDA_VISIBLE_DEVICES: its rules, the helpers that set it, and how it reaches each vendor."""
