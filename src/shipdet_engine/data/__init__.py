"""Labelled sets and generated scenes."""
