"""Cambricon's own Python layer, over a mock of its compiled module."""
