"""A plug-in. The API reads its entries too, so torch is imported only inside functions."""
