"""The cases of ONNX's backend suite that Treadle does not pass, each with the reason."""

import re

_REASONS = {
    "(adagrad|adam|(nesterov_)?momentum)(_multiple)?|gradient_of_.*": "training operators are refused",
    "image_decoder_.*": "ImageDecoder is refused",
    "bernoulli.*|training_dropout(_default)?(_mask)?": "expects the very numbers that NumPy's generator draws",
}


def reason_to_fail(name):
    """None for a case that must pass."""
    return next((reason for pattern, reason in _REASONS.items() if re.fullmatch(f"test_({pattern})", name)), None)
