"""One generic backend, and a small file of real differences for each vendor."""
