"""Attention and MLP layers."""
