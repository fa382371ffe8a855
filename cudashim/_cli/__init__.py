"""The commands: run, doctor and scan."""
