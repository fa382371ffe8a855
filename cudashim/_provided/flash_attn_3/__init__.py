"""The package by which diffusers detects FlashAttention 3. Later releases keep it here."""

import sys

import flash_attn_interface

from cudashim._provided import version_of

__version__ = version_of("flash_attn_interface")
sys.modules[f"{__name__}.flash_attn_interface"] = flash_attn_interface
