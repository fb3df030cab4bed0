"""Running ONNX Runtime, and comparing results with it or with NumPy."""

import numpy as np
import onnx


def onnxruntime_runner(model, *, optimize=False):
    """A function from inputs to outputs, both by name, for a `ModelProto` or a file."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def run_onnxruntime(model, inputs, *, optimize=False):
    return onnxruntime_runner(model, optimize=optimize)(inputs)


def assert_close(actual, expected, tolerance=1e-4):
    """Types and shapes are equal, and floats differ by at most `tolerance` times the largest finite expected value.

    All else must be equal. Dicts and lists are compared item by item.
    """
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for key, item in expected.items():
            assert_close(actual[key], item, tolerance)
    elif isinstance(expected, list) and isinstance(actual, list):
        assert len(actual) == len(expected)
        for actual_item, item in zip(actual, expected, strict=True):
            assert_close(actual_item, item, tolerance)
    elif expected is None:
        assert actual is None
    else:
        _assert_arrays_close(np.asarray(actual), np.asarray(expected), tolerance)


def assert_outputs_close(model, source, inputs, tolerance=1e-4):
    """A compiled model or a session gives what ONNX Runtime makes of `source`."""
    assert_close(model.run(inputs), run_onnxruntime(source, inputs), tolerance)


def _assert_arrays_close(actual, expected, tolerance):
    assert actual.shape == expected.shape, f"shape {actual.shape}, expected {expected.shape}"
    if expected.dtype.kind in "OU":
        assert actual.tolist() == expected.tolist()
        return
    assert actual.dtype == expected.dtype, f"type {actual.dtype}, expected {expected.dtype}"
    if "float" not in expected.dtype.name:
        np.testing.assert_array_equal(actual, expected)
        return
    wide = expected.astype(np.float64)
    largest = np.abs(wide[np.isfinite(wide)]).max(initial=0.0)
    np.testing.assert_allclose(actual.astype(np.float64), wide, rtol=0, atol=tolerance * largest)
