"""Timing beside peers, and generated scenes."""
