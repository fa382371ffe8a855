"""Compiling C++ on the user's machine, and the one cache that holds the results."""
