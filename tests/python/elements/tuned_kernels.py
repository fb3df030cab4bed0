"""Comparing the cpu engine with the reference engine."""

import numpy as np

import treadle
from support import assert_close, engines_of


def random_array(shape, dtype=np.float32, seed=0):
    generator = np.random.default_rng([seed, *shape])
    if np.dtype(dtype) == bool:
        return np.asarray(generator.random(shape) < 0.5)
    scale = 1 if np.dtype(dtype).kind == "f" else 20
    values = generator.standard_normal(shape) * scale
    return np.asarray(np.abs(values) if np.dtype(dtype).kind == "u" else values).astype(dtype)


def assert_tuned(source, registry, *feeds, tolerance=1e-6):
    """The cpu engine runs the whole model, as the reference engine does, with the same bits on one and three threads.

    One session takes the feeds in turn. Returns the compiled model.
    """
    model = treadle.compile(source, registry=registry)
    assert engines_of(model) <= {"cpu"}
    reference = treadle.compile(source, engines=["reference"], optimize=False)
    alone, threaded = treadle.Session(model, threads=1), treadle.Session(model, threads=3)
    for inputs in feeds:
        outputs = alone.run(inputs)
        assert_close(outputs, reference.run(inputs), tolerance)
        assert_close(threaded.run(inputs), outputs, 0)
    return model
