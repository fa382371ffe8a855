"""The nvidia-smi program, which `bin/nvidia-smi` starts."""
