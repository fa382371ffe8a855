"""apex's C++ extension, which wraps these two of torch's."""

from cudashim._core import private

flatten = private.flatten_dense_tensors
unflatten = private.unflatten_dense_tensors
