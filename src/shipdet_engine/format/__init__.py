"""The engine folder's typed manifest and rules."""
