"""The cases of ONNX's backend suite that Treadle does not pass, each with the reason."""

import re

_REASONS = {
    "(adagrad|adam|(nesterov_)?momentum)(_multiple)?|gradient_of_.*": "training operators are refused",
    "image_decoder_.*": "ImageDecoder is refused",
    "bernoulli.*": "expects one draw of a generator whose state the model does not hold",
    "logsoftmax_small_log_probability_float(32|64)_.*_expanded(_ver18)?": "the expansion rounds 1 + x to 1",
    "dft_inverse(_opset19)?": "expects NumPy's rounding error of 2e-7 where the result is 0",
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "counts the overhang of ceil_mode as padding, unlike PyTorch and ONNX Runtime"
    ),
}
_REASONS_WHEN_UNOPTIMIZED = {
    "logsoftmax_small_log_probability_float16_.*_expanded(_ver18)?|attention_4d_causal_fp16_expanded": (
        "each node of the expansion rounds to float16"
    ),
}


def reason_to_fail(name, way):
    """None for a case that must pass."""
    reasons = _REASONS | _REASONS_WHEN_UNOPTIMIZED if way == "unoptimized" else _REASONS
    return next((reason for pattern, reason in reasons.items() if re.fullmatch(f"test_({pattern})", name)), None)
