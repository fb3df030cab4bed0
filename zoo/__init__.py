"""Popular models, exported as their users export them, and compared with ONNX Runtime."""
