"""Programs import this to learn whether apex's norms were built, and then use `apex.normalization`.

The extension's own functions are not provided.
"""
