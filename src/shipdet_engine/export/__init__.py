"""Named weight arrays to ONNX graphs, without PyTorch."""
