"""Mechanisms that know no policy. Nothing here imports torch until torch has been imported."""
