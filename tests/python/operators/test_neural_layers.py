"""Recurrent layers and normalisations, where ONNX's node tests leave gaps."""

import numpy as np
import pytest

from support.oracles import check_operator, refusal_of, run_onnx_reference

pytestmark = pytest.mark.filterwarnings("ignore:.*reference")

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def recurrent_inputs(array, op, directions, lengths=(5, 2, 4)):
    rows, state = GATES[op] * 6, (directions, 3, 6)
    inputs = {"x": array(5, 3, 4), "w": array(directions, rows, 4) / 2, "r": array(directions, rows, 6) / 2}
    inputs |= {"b": array(directions, 2 * rows), "lengths": np.int32(lengths), "h": array(*state)}
    return inputs | ({"c": array(*state), "p": array(directions, 18)} if op == "LSTM" else {})


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("RNN", {}),
        ("GRU", {"clip": 0.7}),
        ("GRU", {"linear_before_reset": 1}),
        ("LSTM", {"clip": 0.7}),
        ("LSTM", {"input_forget": 1}),
    ],
)
def test_sequences_of_different_lengths(array, op, attributes, direction):
    inputs = recurrent_inputs(array, op, 2 if direction == "bidirectional" else 1)
    outputs = 3 if op == "LSTM" else 2
    check_operator(op, inputs, outputs=outputs, hidden_size=6, direction=direction, **attributes)


@pytest.mark.parametrize(
    "activations",
    [["HardSigmoid", "LeakyRelu", "Softsign"], ["Sigmoid", "ScaledTanh", "Elu"], ["Sigmoid", "Affine", "Softplus"]],
)
def test_activations_take_their_parameters_in_turn(array, activations):
    attributes = {"activations": activations, "activation_alpha": [0.3, 0.1], "activation_beta": [0.4]}
    check_operator("LSTM", recurrent_inputs(array, "LSTM", 1), outputs=3, hidden_size=6, **attributes)


def test_a_sequence_longer_than_the_input_is_refused(array):
    assert "sequence_lens" in refusal_of("GRU", recurrent_inputs(array, "GRU", 1, (5, 6, 1)), hidden_size=6)


@pytest.mark.parametrize("shape", [(3, 4), (2, 4, 5), (2, 4, 3, 2, 2), (0, 4, 3)])
def test_batch_and_group_normalization_at_any_rank(array, shape):
    inputs = {"x": array(*shape) + 3, "scale": array(4), "bias": array(4)}
    check_operator("BatchNormalization", inputs | {"mean": array(4), "variance": array.between(1, 2, 4)})
    if shape[0] > 0:
        check_operator("GroupNormalization", inputs, num_groups=2, tolerance=1e-3, oracle=run_onnx_reference)


def test_float16_instance_normalization_does_not_overflow(array):
    x = (array(1, 2, 50) * 1000).astype(np.float16)
    wide = x.astype(np.float64)
    expected = {"y": ((wide - wide.mean(2, keepdims=True)) / wide.std(2, keepdims=True)).astype(np.float16)}
    inputs = {"x": x, "scale": np.ones(2, np.float16), "bias": np.zeros(2, np.float16)}
    check_operator("InstanceNormalization", inputs, oracle=lambda *_: expected, tolerance=1e-3)


def test_a_label_outside_the_classes_is_refused(array):
    inputs = {"x": array(2, 3), "labels": np.int64([0, -1])}
    assert "label -1 is not one of the 3 classes" in refusal_of("SoftmaxCrossEntropyLoss", inputs)
