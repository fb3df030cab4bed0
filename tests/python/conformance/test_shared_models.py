"""Real model files give what ONNX Runtime gives, at several shapes from one compiled model."""

import numpy as np
import pytest

import treadle
from support import assert_close, run_onnxruntime


def normal(random, *shape, dtype=np.float32):
    return random.standard_normal(shape).astype(dtype)


def magika(random, size):
    return {"bytes": random.integers(0, 257, (size, 2048), np.int32)}


def text_detector(random, size):
    """Dark strokes in a line, since on noise the model answers 0 everywhere."""
    page = np.ones((1 + size % 2, 3, 32 * size, 96), np.float32)
    page[..., 10:22, 8:88] = random.choice([-1, 1], (6, 40)).repeat(2, 0).repeat(2, 1)
    page[..., 8:88:8] = page[..., 9:88:8] = 1
    return {"image": page}


def mnist(random, size):
    return {"input": normal(random, 1, 1, 28, 28) * size}


def iris(random, size):
    return {"float_input": random.uniform(0, 7, (size * 11, 4)).astype(np.float32)}


def titanic(random, size):
    categories = {"pclass": ["1", "2", "3"], "sex": ["male", "female"], "embarked": ["C", "Q", "S", "unknown"]}
    inputs = {name: random.choice(values, (size, 1)).astype(object) for name, values in categories.items()}
    return inputs | {name: random.choice([np.nan, 4, 31.5], (size, 1)).astype(np.float32) for name in ("age", "fare")}


def gpt2(random, size):
    past = 3 * (size - 1)
    return {
        "input_ids": random.integers(0, 100, (2, 4), np.int32),
        "position_ids": np.tile(np.arange(past, past + 4, dtype=np.int32), (2, 1)),
        "attention_mask": np.ones((2, past + 4), np.int32),
    } | {f"past_{layer}": normal(random, 2, 2, 4, past, 8) for layer in range(5)}


def grouped_queries(random, size):
    past, new = 3 * (size - 1), 5 if size == 1 else 1
    caches = {
        f"past_key_values.0.{kind}": normal(random, 1, 2, past, 32, dtype=np.float16) for kind in ("key", "value")
    }
    return {
        "input_ids": random.integers(0, 10, (1, new)),
        "attention_mask": np.ones((1, past + new), np.int64),
    } | caches


def static_cache(random, size):
    past = 2 * (size - 1)
    return {
        "input_ids": random.integers(0, 10, (2, size)),
        "position_ids": np.tile(np.arange(past, past + size), (2, 1)),
        "write_indices": np.full(2, past),
        "nonpad_kv_seqlen": np.full(2, past + size),
    } | {f"{kind}_cache.{layer}": normal(random, 2, 16, 32) for kind in ("key", "value") for layer in range(2)}


MODELS = [
    ("magika_standard_v3_3.onnx", magika, 1e-4),
    ("ppocr_v1_det.onnx", text_detector, 1e-4),
    ("rten_mnist_external/mnist.onnx", mnist, 1e-4),
    ("skl_rf_iris.onnx", iris, 1e-4),
    ("skl_titanic.onnx", titanic, 1e-4),
    ("genai_tiny_gpt2_fp32.onnx", gpt2, 1e-4),
    # A few roundings to float16.
    ("genai_tiny_gqa.onnx", grouped_queries, 5e-3),
    ("genai_static_scatter.onnx", static_cache, 1e-4),
]


@pytest.mark.parametrize(("name", "make_inputs", "tolerance"), MODELS, ids=[name for name, _, _ in MODELS])
def test_a_real_model_matches_onnx_runtime(shared, name, make_inputs, tolerance):
    path = shared / "models" / name
    model = treadle.compile(path)
    for size in (1, 3, 2):
        inputs = make_inputs(np.random.default_rng(size), size)
        assert_close(model.run(inputs), run_onnxruntime(path, inputs), tolerance)
