"""Computes only where a scout says that ships can be."""
