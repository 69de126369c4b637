"""Agreement with a reference, and accuracy against labels."""
