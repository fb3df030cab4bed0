"""Runs one node in each way that takes another path through its rule."""

import numpy as np
import pytest

import treadle
from support import assert_close, single_node_model

NEWEST_OPSET = 29
INT64_MAX = 2**63 - 1
INT64_MIN = -(2**63)


def ints(*values):
    return np.array(values, np.int64)


def counting(*shape, dtype=np.float32):
    return np.arange(1, np.prod(shape, dtype=int) + 1).reshape(shape).astype(dtype)


def noise(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


def _runs(op, operands, outputs, attributes):
    arrays = {f"x{index}": None if item is None else np.asarray(item) for index, item in enumerate(operands)}
    names = [name for name, array in arrays.items() if array is not None]
    reference = {"engines": ["reference"], "optimize": False}
    ways = [
        (arrays, (), False, reference),
        (arrays, (), True, {}),
        (arrays, names[1:], True, {}),
        (arrays, names, False, {}),
        ({name: None if a is None else (a.dtype, None) for name, a in arrays.items()}, (), False, {}),
    ]
    for declared, constants, dynamic, options in ways:
        model = single_node_model(
            op, declared, outputs=outputs, constants=constants, dynamic=dynamic, opset=NEWEST_OPSET, **attributes
        )
        inputs = {name: arrays[name] for name in names if name not in constants}
        yield lambda model=model, inputs=inputs, options=options: treadle.compile(model, **options).run(inputs)


def check(op, operands, expected, tolerance=1e-6, **attributes):
    """`expected` is an array, or a list with one for each output."""
    expected = expected if isinstance(expected, list) else [expected]
    for run in _runs(op, operands, len(expected), attributes):
        assert_close(list(run().values()), expected, tolerance)


def check_refused(op, operands, message, error=treadle.Error, outputs=1, **attributes):
    """`error` is what a run raises. Where all is known beforehand, compiling may refuse instead."""
    for run in _runs(op, operands, outputs, attributes):
        with pytest.raises((error, treadle.ModelError), match=message):
            run()
