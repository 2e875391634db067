"""The checks of `cdlgan doctor`, each of which runs in a process of its own."""
