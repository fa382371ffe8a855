"""The simulator, wearing a vendor's profile. profiles.py installs each file as that plugin.

A profile has only names that the vendor has, with its signatures, result types and quirks, as read
from its source. It is evidence about the shim's handling of those, and never about hardware.
"""
