"""The `cdlgan` command, and the Python client in `cdlgan_cli.client`."""
