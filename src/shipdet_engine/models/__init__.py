"""The networks in plain PyTorch: the reference for everything else."""
