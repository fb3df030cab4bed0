"""The stated errors of the vector functions, over a sample of all floats."""

import math

import numpy as np
import pytest

import treadle
from support import engines_of, single_node_model

SPECIAL = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 1e-45, 88.72, 88.73, -103.9, -104.1, 3.4e38], np.float32)
FLOATS = np.concatenate([np.arange(0, 2**32, 40009).astype(np.uint32).view(np.float32), SPECIAL])
erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)


def sigmoid(x):
    return np.where(x < 0, np.exp(x), 1) / (1 + np.exp(-np.abs(x)))


def run_on(x, op, registry, **attributes):
    model = treadle.compile(single_node_model(op, {"x": x}, opset=24, **attributes), registry=registry)
    return model.run({"x": x})["y"]


def assert_within(actual, exact, allowed):
    rounded = exact.astype(np.float32)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    assert (np.abs(actual - exact) / np.maximum(allowed, 2.0**-149))[finite].max() <= 1


@pytest.mark.parametrize(
    ("op", "function", "ulps"),
    [
        ("Exp", np.exp, 1.5),
        ("Log", np.log, 1.5),
        ("Tanh", np.tanh, 3),
        ("Erf", erf, 4),
        ("Sigmoid", sigmoid, 3),
        ("Softplus", lambda x: np.logaddexp(x, 0), 4),
        ("Elu", lambda x: np.where(x < 0, np.expm1(x), x), 3),
        ("Relu", lambda x: np.maximum(x, 0), 0),
        ("Floor", np.floor, 0),
        ("Ceil", np.ceil, 0),
        ("Round", np.round, 0),
        ("Sin", np.sin, 1),
        ("Cos", np.cos, 1),
        ("Sqrt", np.sqrt, 0.5),
        ("Atan", np.arctan, 3),
    ],
)
@np.errstate(all="ignore")
def test_error_in_units_of_the_last_place(cpu_registry, op, function, ulps):
    exact = function(FLOATS.astype(np.float64))
    last_place = np.spacing(np.minimum(np.abs(exact), 3e38).astype(np.float32)).astype(np.float64)
    assert_within(run_on(FLOATS, op, cpu_registry), exact, ulps * last_place)


@pytest.mark.parametrize(
    ("op", "attributes", "gate"),
    [
        ("Gelu", {}, lambda x: erfc(-x / math.sqrt(2)) / 2),
        ("Gelu", {"approximate": "tanh"}, lambda x: sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))),
        ("Swish", {}, sigmoid),
        ("Mish", {}, lambda x: np.tanh(np.logaddexp(x, 0))),
    ],
)
@np.errstate(all="ignore")
def test_error_of_gated_functions_is_relative_to_the_input(cpu_registry, op, attributes, gate):
    x = FLOATS.astype(np.float64)
    assert_within(run_on(FLOATS, op, cpu_registry, **attributes), x * gate(x), 2.5e-7 * np.abs(x) + 2.0**-149)


@np.errstate(all="ignore")
def test_float16_casts_are_exact(cpu_registry):
    halves = np.arange(2**16).astype(np.uint16).view(np.float16)
    wide = halves.astype(np.float32)
    np.testing.assert_array_equal(run_on(halves, "Cast", cpu_registry, to=1), wide)
    x = np.concatenate([FLOATS, wide, (wide[:-1] + wide[1:]) / 2, np.float32([65519.99, 65520])])
    np.testing.assert_array_equal(run_on(x, "Cast", cpu_registry, to=10), x.astype(np.float16))


@pytest.mark.parametrize(("op", "function"), [("Exp", np.exp), ("Tanh", np.tanh)])
def test_functions_of_doubles_are_within_a_few_units_in_the_last_place(cpu_registry, op, function):
    random = np.random.default_rng(0)
    edges = [0.0, -0.0, np.inf, -np.inf, np.nan, 5e-324, 709.78, 709.79, -745.1, -745.2, 1e300, -1e300]
    x = np.concatenate(
        [random.uniform(-750, 720, 4001), random.normal(size=4000) * 10 ** random.uniform(-20, 1, 4000), edges]
    )
    model = treadle.compile(single_node_model(op, {"x": x}), registry=cpu_registry)
    assert engines_of(model) == {"cpu"}
    (y,) = model.run({"x": x}).values()
    with np.errstate(all="ignore"):
        expected = function(x)
    np.testing.assert_allclose(y, expected, rtol=4 * 2.0**-52, atol=5e-324)
    np.testing.assert_array_equal(np.signbit(y[~np.isnan(x)]), np.signbit(expected[~np.isnan(x)]))


def test_a_double_is_rounded_to_float16_once(cpu_registry):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(float)
    ties = (halves + np.append(halves[1:], 65536)) / 2
    x = np.concatenate([ties, np.nextafter(ties, 0), -np.nextafter(ties, np.inf), [np.nan, np.inf, 1e300, 1e-300]])
    (y,) = treadle.compile(single_node_model("Cast", {"x": x}, to=10), registry=cpu_registry).run({"x": x}).values()
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(y, x.astype(np.float16))
