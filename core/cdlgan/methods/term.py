"""A method is a list of loss terms. The training step adds them up, and never asks which."""

from torch import Tensor, nn

from cdlgan.methods.update import Extra, Update


class LossTerm(nn.Module):
    """Override what the term needs. Its parameters, if any, are trained with D and checkpointed."""

    name = "term"
    """Its values are recorded as the metrics `d_<name>` and `g_<name>`."""
    critic_outputs = 1
    """How many values D must give for each image."""

    def extra_latents(self, update: Update) -> dict[str, Extra]:
        """Called before G runs. The fakes come back in `update.extra_fakes`."""
        return {}

    def discriminator_loss(self, update: Update) -> Tensor | None:
        """A scalar, already weighted, that D minimises."""
        return None

    def generator_loss(self, update: Update) -> Tensor | None:
        """A scalar, already weighted, that G minimises."""
        return None
