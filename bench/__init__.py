"""Measures Treadle beside ONNX Runtime and OpenVINO. `python -m bench --help` lists the measurements."""
