"""torch's retired interfaces, found by comparing 1.1, 1.6 and 1.12 with today's releases."""
