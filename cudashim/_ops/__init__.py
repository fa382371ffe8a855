"""One of each computation, for both the patches and the stand-ins to use."""
