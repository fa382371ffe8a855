"""Facts about other people's packages, as data."""
