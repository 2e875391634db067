"""The `cdlgan` command and the Python client."""
