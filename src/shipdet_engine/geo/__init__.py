"""Rasters in; located ships, masks and reports out."""
