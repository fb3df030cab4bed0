"""What real files do with inputs, outputs, the order of nodes, domains and versions."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import treadle
from support import assert_close, assert_outputs_close, make_model, parse_model, single_node_model

X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2
WITH_DEFAULT = "g (float[n] x, float[1] gain) => (float[n] y) <float[1] gain = {2.0}> { y = Mul(x, gain) }"


def floats(*values):
    return np.array(values, np.float32)


def test_an_initializer_listed_as_an_input_is_a_constant():
    model = treadle.compile(parse_model(WITH_DEFAULT))
    assert [info.name for info in model.inputs] == ["x"]
    assert_close(model.run({"x": floats(1, 2)})["y"], floats(2, 4))
    with pytest.raises(treadle.InputError, match="feedable"):
        model.run({"x": floats(1, 2), "gain": floats(3)})


def test_a_feedable_initializer_is_an_optional_input():
    model = treadle.compile(parse_model(WITH_DEFAULT), feedable=["gain"])
    assert_close(model.run({"x": floats(1, 2), "gain": floats(3)})["y"], floats(3, 6))
    assert_close(model.run({"x": floats(1, 2)})["y"], floats(2, 4))


@pytest.mark.parametrize(("ir_version", "name", "listed"), [(10, "x", '"gain"'), (3, "gain", "none")])
def test_feedable_takes_only_initializers_that_are_inputs(ir_version, name, listed):
    source = parse_model(WITH_DEFAULT)
    source.ir_version = ir_version
    with pytest.raises(treadle.ModelError, match=f"the model has: {listed}"):
        treadle.compile(source, feedable=[name])


@pytest.mark.parametrize("unknown", [-1, "", "?", None])
def test_unknown_dimensions_are_tied_to_nothing(unknown):
    model = treadle.compile(single_node_model("Abs", {"x": (np.float32, [unknown, unknown])}))
    assert_close(model.run({"x": X})["y"], np.abs(X))


def test_a_zero_dimension_is_zero():
    model = treadle.compile(single_node_model("Abs", {"x": (np.float32, [0, 3])}))
    assert model.run({"x": X[:0]})["y"].shape == (0, 3)
    with pytest.raises(treadle.InputError):
        model.run({"x": X})


def test_an_expression_is_an_opaque_name():
    model = treadle.compile(single_node_model("Abs", {"x": (np.float32, ["n", "2*n + 1"])}))
    assert model.inputs[0].shape == ("n", "2*n + 1")
    assert_close(model.run({"x": X})["y"], np.abs(X))


def test_dimensions_of_one_name_must_agree_unless_untied():
    source = single_node_model("Abs", {"x": (np.float32, ["n", "n"])})
    with pytest.raises(treadle.InputError, match="tie_dims"):
        treadle.compile(source).run({"x": X})
    assert_close(treadle.compile(source, tie_dims=False).run({"x": X})["y"], np.abs(X))


def test_an_input_with_no_shape_takes_any_rank():
    model = treadle.compile(single_node_model("Abs", {"x": (np.float32, None)}))
    for x in (X, X[0], X[0, 0], X[None]):
        assert_close(model.run({"x": x})["y"], np.abs(x))


def test_a_scalar_input_also_takes_one_element():
    model = treadle.compile(single_node_model("Abs", {"x": (np.float32, [])}))
    assert model.run({"x": floats(-3)})["y"].item() == 3


def test_declared_shapes_of_other_values_are_ignored():
    source = parse_model("g (float[n,3] x) => (float[7] y) <float[1,1] a> { a = Abs(x) y = Neg(a) }")
    assert_close(treadle.compile(source).run({"x": X})["y"], -np.abs(X))


def test_unsorted_nodes_are_sorted_in_subgraphs_too():
    source = parse_model("""g (float[2,3] x, bool c) => (float[2,3] y) {
        y = If(c) <then_branch = t () => (float[2,3] r) { r = Neg(s) s = Add(late, x) },
                   else_branch = e () => (float[2,3] later) { }>
        later = Neg(late)
        late = Abs(x)
    }""")
    model = treadle.compile(source)
    assert_close(model.run({"x": X, "c": np.array(True)})["y"], -(np.abs(X) + X))
    assert_close(model.run({"x": X, "c": np.array(False)})["y"], -np.abs(X))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Add(x, y) y = Neg(a)", "cycle"),
        ("y = Add(x, ghost)", r'node "y" \(Add\):\n  the value "ghost" is read, but no node'),
        ("y = Neg(x) y = Abs(x)", 'the name "y" is given to two values'),
        ("z = Neg(x)", '"y" is read, but no node'),
        ("y = Neg<tint = 1>(x)", 'unknown attribute "tint"'),
    ],
)
def test_a_broken_graph_is_refused_with_the_cause(body, message):
    with pytest.raises(treadle.ModelError, match=message):
        treadle.compile(parse_model(f"g (float[2] x) => (float[2] y) {{ {body} }}"))


def test_domains_are_read_as_onnx_runtime_reads_them():
    source = single_node_model("ReduceSum", {"x": X}, domain="ai.onnx", axes=[1])
    del source.opset_import[:]
    source.opset_import.extend(helper.make_opsetid(*opset) for opset in [("", 18), ("unused", 4), ("ai.onnx", 11)])
    assert_close(treadle.compile(source).run({"x": X})["y"], X.sum(1, keepdims=True))


def test_newer_versions_are_tried_with_a_warning():
    source = single_node_model("Abs", {"x": X})
    source.ir_version = 99
    source.opset_import[0].version = 98
    with pytest.warns(UserWarning) as caught:
        model = treadle.compile(source)
    assert "IR version 99" in str(caught[0].message)
    assert "opset 98" in str(caught[1].message)
    assert_close(model.run({"x": X})["y"], np.abs(X))


def test_an_output_may_be_an_input_an_initializer_or_listed_twice():
    source = make_model([helper.make_node("Abs", ["x"], ["y"])], {"x": X}, ["x", "w", "y", "y"], {"w": X * 2})
    assert_close(treadle.compile(source).run({"x": X}), {"x": X, "w": X * 2, "y": np.abs(X)})


def test_an_empty_name_is_an_absent_input_or_output():
    source = single_node_model("Clip", {"x": X, "low": None, "high": np.float32(1)})
    assert_close(treadle.compile(source).run({"x": X, "high": np.float32(1)})["y"], X.clip(None, 1))
    source = single_node_model("Split", {"x": X}, outputs=["", "y", ""], axis=1, num_outputs=3)
    assert_close(treadle.compile(source).run({"x": X}), {"y": X[:, 1:2]})


def test_empty_roi_and_scales_are_absent():
    constants = {"roi": floats(), "scales": floats(), "sizes": np.array([4, 6])}
    source = single_node_model("Resize", {"x": X}, constants=constants, opset=11)
    assert_outputs_close(treadle.compile(source), source, {"x": X})


def test_names_that_are_not_utf8_are_kept():
    contents = single_node_model("Abs", {"inQ": X}, outputs=["outQ"]).SerializeToString().replace(b"Q", b"\xff")
    model = treadle.compile(contents)
    assert model.inputs[0].name.encode(errors="surrogateescape") == b"in\xff"
    assert_close(model.run({model.inputs[0].name: X})[model.outputs[0].name], np.abs(X))


@pytest.mark.parametrize("op", ["LayerNormalization", "SimplifiedLayerNormalization"])
def test_onnx_runtimes_normalizations_in_the_default_domain(op):
    source = single_node_model(op, {"x": X}, constants={"scale": floats(1, 2, 3)}, opset=12, epsilon=1e-3)
    assert_outputs_close(treadle.compile(source), source, {"x": X})


def test_one_error_lists_all_unknown_operators():
    source = parse_model("""g (float[2] x, bool c) => (float[2] y) {
        a = custom.Warp(x)
        b = custom.Warp(a)
        y = If(c) <then_branch = t () => (float[2] r) { r = Weft(b) }, else_branch = e () => (float[2] b) { }>
    }""")
    with pytest.raises(treadle.ModelError) as caught:
        treadle.compile(source)
    assert "2 unsupported operators" in str(caught.value)
    assert '"custom.Warp", in node "a" and 1 more' in str(caught.value)
    assert '"Weft", in node "r"' in str(caught.value)
    assert caught.value.node == "r"


def test_an_input_of_a_type_with_no_counterpart_is_refused():
    inner = helper.make_sequence_type_proto(helper.make_tensor_type_proto(TensorProto.FLOAT, None))
    nested = helper.make_value_info("x", helper.make_sequence_type_proto(inner))
    with pytest.raises(treadle.ModelError, match='the input "x"'):
        treadle.compile(make_model([helper.make_node("Identity", ["x"], ["y"])], [nested], ["y"]))


def test_metadata_is_kept():
    source = single_node_model("Abs", {"x": X})
    onnx.helper.set_model_props(source, {"labels": "cat,dog"})
    assert treadle.compile(source).metadata == {"labels": "cat,dog"}
