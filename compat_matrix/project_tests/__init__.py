"""Other projects' own tests, run unmodified under the shim."""
