"""The network in PyTorch. Nothing here is imported when tracking from ONNX graphs."""
