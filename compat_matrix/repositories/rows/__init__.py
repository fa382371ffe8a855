"""One file for each repository: its `ROW`, and a `make_data` that runs in its checkout."""
