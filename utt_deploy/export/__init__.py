"""From PyTorch to ONNX. Import a submodule only where PyTorch is wanted."""
