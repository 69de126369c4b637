"""Shows that a faster graph still finds the ships of the reference."""
