"""PyTorch's own CUDA tests, run under the shim."""
