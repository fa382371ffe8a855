"""Fused losses."""
