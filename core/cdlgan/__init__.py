"""Train image GANs."""
