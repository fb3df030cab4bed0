"""Checks of one operator against an oracle, in each way that its shapes can become known."""

import onnx.reference

import treadle
from support.compare import assert_close, run_onnxruntime
from support.models import single_node_model


def run_onnx_reference(model, inputs):
    evaluator = onnx.reference.ReferenceEvaluator(model)
    return dict(zip(evaluator.output_names, evaluator.run(None, inputs), strict=True))


def check_operator(op, inputs, *, oracle=run_onnxruntime, tolerance=1e-5, constants=(), any_rank=True, **options):
    """The node gives what `oracle` does with fixed shapes, with symbolic ones, and with a first input of unknown rank.

    `inputs`, `constants` and `options` are those of `single_node_model`. `oracle` takes the model and its inputs.
    """
    fed = {name: array for name, array in inputs.items() if array is not None and name not in constants}
    fixed = single_node_model(op, inputs, constants=constants, **options)
    expected = oracle(fixed, fed)
    assert_close(treadle.compile(fixed, engines=["reference"], optimize=False).run(fed), expected, tolerance)
    symbolic = single_node_model(op, inputs, constants=constants, dynamic=True, **options)
    models = [fixed, symbolic]
    if any_rank:
        models.append(single_node_model(op, inputs, constants=constants, **options))
        models[-1].graph.input[0].type.tensor_type.ClearField("shape")
    for model in models:
        assert_close(treadle.compile(model).run(fed), expected, tolerance)


def refusal_of(op, inputs, **options):
    """The message of the error with which the node is refused, when it is compiled or else when it is run."""
    fed = {name: array for name, array in inputs.items() if array is not None}
    try:
        treadle.compile(single_node_model(op, inputs, **options)).run(fed)
    except treadle.Error as error:
        return str(error)
    raise AssertionError(f"{op} was not refused")
