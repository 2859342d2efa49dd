"""The default runtime: a checkpoint converted once into int8 or float32 ONNX graphs."""
