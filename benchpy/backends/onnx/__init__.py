"""A forward f32 problem as an ONNX model, which onnxruntime and openvino both run."""
