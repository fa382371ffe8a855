"""Fused norms, dense layers and activations."""
