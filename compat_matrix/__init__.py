"""Small CUDA-only programs, and what each backend makes of them."""
