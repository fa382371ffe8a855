"""The limits that the kernel cases meet."""

LIMITS = []
