"""How datasets, checkpoints and events are stored. Nothing here loads torch."""
