"""Helpers for generation."""
