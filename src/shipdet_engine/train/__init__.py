"""Training: crops, augmentation, the loss and the loop."""
