"""The engine folder, the backends, and the pipeline over arrays."""
