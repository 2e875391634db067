"""Thin routes over the store's functions. The route commits."""
