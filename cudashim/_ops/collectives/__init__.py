"""Collectives for devices that have no library of their own."""
