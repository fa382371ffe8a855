"""torch.compile, the tracers and TorchScript."""
