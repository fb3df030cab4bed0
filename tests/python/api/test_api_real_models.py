"""MiniLM and ResNet-50 match ONNX Runtime at many shapes, from one saved file each."""

import numpy as np
import pytest

import treadle
from support import assert_close, engines_of, onnxruntime_runner
from zoo.environment import cache_folder


def saved_and_loaded(source, ranges, folder):
    treadle.compile(source, ranges=ranges).save(folder / "model.trdl")
    return treadle.load(folder / "model.trdl")


def padded_sentences(batch, length):
    random = np.random.default_rng([batch, length])
    mask = np.arange(length) < np.append(length, random.integers(1, length + 1, batch - 1))[:, None]
    return {
        "input_ids": random.integers(1, 30522, mask.shape) * mask,
        "attention_mask": mask.astype(np.int64),
        "token_type_ids": random.integers(0, 2, mask.shape) * mask,
    }


def test_minilm_matches_across_batches_and_padded_lengths(minilm_path, tmp_path):
    model = saved_and_loaded(minilm_path, {"batch_size": (1, 8), "sequence_length": (1, 512)}, tmp_path)
    expected = onnxruntime_runner(minilm_path)
    alone, together = treadle.Session(model, threads=1), treadle.Session(model, threads=2)
    for shape in [(1, 7), (1, 1), (3, 17), (8, 64), (2, 131), (1, 512), (5, 2), (1, 7)]:
        inputs = padded_sentences(*shape)
        outputs = together.run(inputs)
        assert_close(outputs, expected(inputs))
        assert_close(alone.run(inputs), outputs, tolerance=0)
        assert together.memory_used <= model.memory_bound(2)
    assert "cpu" in engines_of(model)


def test_resnet50_matches_across_batches(tmp_path):
    source = cache_folder() / "models" / "resnet50.onnx"
    if not source.exists():
        pytest.skip("ResNet-50 is not in the cache; `make bench` or `make zoo` exports it")
    model = saved_and_loaded(source, {"batch_size": (1, 3)}, tmp_path)
    session, expected = treadle.Session(model), onnxruntime_runner(source)
    for batch in (1, 3, 2):
        inputs = {"pixel_values": np.random.default_rng(batch).standard_normal((batch, 3, 224, 224), np.float32)}
        assert_close(session.run(inputs), expected(inputs))
        assert session.memory_used <= model.memory_bound()
