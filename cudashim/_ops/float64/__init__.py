"""Exact float64 on a device that has none: the values stay on the host, and are computed there.

`tensor.py` has the tensor that holds them, and `operators.py` says how each operator is run.
"""
