"""The scout's shape, which its export needs without PyTorch."""

# Output channels, kernel side and stride. A layer that does not stride is residual.
LAYERS = ((16, 4, 2), (32, 3, 2), (48, 3, 2), (48, 3, 1), (64, 3, 2), (64, 3, 1), (64, 3, 1))
