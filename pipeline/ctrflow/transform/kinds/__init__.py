"""One module a kind of feature, which owns its encoding, its model input and its ONNX form."""
