"""Turn a preprocessed CUDA source into C++ that runs on the host.

`tokens`, `statements` and `functions` read it. They do not know types, so whatever depends on one
is left to templates in csrc/cudashim, or asked of the compiler. The other modules edit it.
"""
