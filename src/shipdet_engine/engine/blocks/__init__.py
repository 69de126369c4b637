"""Runs a graph on the CPU over lists of blocks, so that only what is wanted is computed."""
