"""`verify` names the first value that differs, and the pass or kernel that causes it."""

import numpy as np
import pytest

import treadle
from support import parse_model, single_node_model

WITH_SUB = """g (float[4, 4] x, float[4, 4] w) => (y) {
    [project] p = MatMul(x, w)
    [center] c = Sub(p, x)
    [mix] m = MatMul(c, w)
    [squash] y = Tanh(m)
}"""
WITH_ABS = WITH_SUB.replace("[center] c = Sub(p, x)", "[magnitude] c = Abs(p)")
ABS_IN_LOOP = """g (float[2] x) => (y) {
    trips = Constant<value_int = 4>()
    [steps] y = Loop(trips, "", x) <body = body (int64 i, bool go, float[2] v) => (bool go, a) {
        step = Constant<value_float = -1.0>()
        lower = Add(v, step)
        [magnitude] a = Abs(lower)
    }>
}"""
ENGINES = ["planted", "cpu", "reference"]
FEED = {name: np.random.default_rng(seed).uniform(-1, 1, (4, 4)).astype(np.float32) for seed, name in enumerate("xw")}


def test_a_right_model_matches(cli):
    report = cli.json("verify", cli.model(WITH_SUB))
    assert report["matches"]
    assert report["largest_error"] <= report["tolerance"] == 1e-4
    cli("compile", "model.onnx", "-o", "model.trdl")
    assert cli.json("verify", "model.trdl")["kernels_checked"] >= 2


def test_a_wrong_rewrite_is_named_and_can_be_switched_off(cli, planted):
    command = ["verify", cli.model(WITH_SUB), "--plugin", planted]
    report = cli.json(*command, status=3)
    assert (report["value"], report["node"], report["pass"]) == ("c", "center", "planted_pass/add_for_sub")
    assert (report["matches"], report["engine"]) == (False, "")
    assert "add_for_sub" in cli(*command, status=3).stdout
    for name in ("add_for_sub", "planted_pass", "planted_pass/add_for_sub"):
        cli(*command, "--disable-pass", name)
    cli(*command, "--tolerance", "100")


def test_a_wrong_kernel_is_named_with_or_without_the_source(cli, planted):
    options = ["--plugin", planted, "--engines", ",".join(ENGINES)]
    cli("compile", cli.model(WITH_ABS), *options, "-o", "model.trdl")
    for command in (["model.onnx", *options], ["model.trdl", "--plugin", planted]):
        report = cli.json("verify", *command, status=3)
        assert [report[key] for key in ("value", "node", "op", "engine")] == ["c", "magnitude", "Abs", "planted"]
        assert report["pass"] == ""


def test_python_names_the_pass(registry):
    result = treadle.verify(parse_model(WITH_SUB), FEED, registry=registry)
    assert not result
    assert (result.value, result.pass_name) == ("c", "planted_pass/add_for_sub")
    assert treadle.verify(parse_model(WITH_SUB), FEED, registry=registry, disabled_passes=["add_for_sub"])


def test_a_kernel_that_is_wrong_in_one_iteration_is_named_with_it(registry):
    feed = {"x": np.float32([2.5, 9])}
    result = treadle.verify(parse_model(ABS_IN_LOOP), feed, registry=registry, engines=ENGINES)
    assert (result.value, result.op, result.engine) == ("a", "Abs", "planted")
    assert str(result).count('in Loop "steps" iteration 2') == 2
    assert "element [0] is -0.5, not 0.5" in str(result)


def test_a_kernel_that_fails_where_its_reference_does_not_is_a_difference(registry):
    source = parse_model(WITH_ABS.replace("Abs", "Neg"))
    options = {"registry": registry, "engines": ENGINES}
    for result in (treadle.verify(source, FEED, **options), treadle.verify(treadle.compile(source, **options), FEED)):
        assert (result.matches, result.op, result.engine) == (False, "Neg", "planted")
        assert "the shuttle jammed" in str(result)


def test_inputs_on_which_the_reference_fails_are_an_error():
    source = parse_model("g (float[2] x, int64 i) => (y) { [pick] y = Gather(x, i) }")
    for model in (source, treadle.compile(source)):
        with pytest.raises(treadle.Error, match="pick"):
            treadle.verify(model, {"x": np.zeros(2, np.float32), "i": np.array(2)})


def test_the_state_that_a_run_leaves_is_compared_too(cli, planted):
    model = cli.model("g (float[2] x, float[2] total) => (y, next) { y = Add(total, x) [spend] next = Sub(total, x) }")
    report = cli.json("verify", model, "--state", "total=next", "--plugin", planted, status=3)
    assert report["pass"] == "planted_pass/add_for_sub"
    assert 'state "total" differs' in report["explanation"]


def test_a_last_bit_that_tips_a_quantiser_is_no_difference_but_a_fault_still_is(registry):
    graph = """g (float[64] x) => (y) <float step = {1}, uint8 zero = {0}> {
        r = Relu(x)
        q = QuantizeLinear(r, step, zero)
        y = DequantizeLinear(q, step, zero)
    }"""

    def verify(source, sign=1, **options):
        ties = {"x": np.full(64, sign * 10.5, np.float32)}
        return treadle.verify(parse_model(source), ties, registry=registry, engines=ENGINES, **options)

    result = verify(graph)
    assert (result.matches, result.largest_error) == (True, pytest.approx(0.1))
    assert "rounding errors alone" in str(result)
    assert not verify(graph, tolerance=0.02)
    assert verify(graph.replace("Relu", "Abs"), sign=-1).engine == "planted"

    lowered = graph.replace("r = Relu(x)", "five = Constant<value_float = 5.0>() r = Sub(x, five)")
    assert verify(lowered).pass_name == "planted_pass/add_for_sub"


@pytest.mark.parametrize(("accuracy_level", "tolerance"), [(0, 1e-4), (4, 2e-2)])
def test_a_product_that_the_file_lets_round_its_input_is_allowed_for(accuracy_level, tolerance):
    random = np.random.default_rng(0)
    feed = {"x": random.standard_normal((1, 64), np.float32)}
    weights = {"w": random.integers(0, 256, (32, 2, 16), np.uint8), "scales": np.full(64, 0.1, np.float32)}
    attributes = {"K": 64, "N": 32, "bits": 4, "block_size": 32, "accuracy_level": accuracy_level}
    source = single_node_model("MatMulNBits", feed, constants=weights, domain="com.microsoft", **attributes)
    for result in (treadle.verify(source, feed), treadle.verify(treadle.compile(source), feed)):
        assert (result.matches, result.tolerance) == (True, tolerance)
    # An outlier, whose weights are zero, takes the bits of the rest of its block.
    feed["x"][0, 0], weights["w"][:, 0, 0] = 200, 0x88
    source = single_node_model("MatMulNBits", feed, constants=weights, domain="com.microsoft", **attributes)
    assert treadle.verify(source, feed)
    assert treadle.verify(treadle.compile(source), feed)


def test_a_device_is_verified(registry):
    assert treadle.verify(parse_model(WITH_ABS), FEED, registry=registry, engines=["fake"])
    model = treadle.compile(parse_model(WITH_ABS), registry=registry, engines=["fake"])
    assert treadle.verify(model, FEED).kernels_checked == 4


def test_an_unknown_pass_gives_a_warning_that_lists_the_passes(cli):
    assert "fold_constants" in cli("run", cli.model(WITH_SUB), "--disable-pass", "unravel").stderr
    assert "fold_constants" in cli("inspect", "model.onnx", "--passes").stdout


@pytest.mark.parametrize("tolerance", [-1, np.nan, np.inf])
def test_a_tolerance_must_be_a_finite_number(tolerance):
    with pytest.raises(treadle.InputError, match="tolerance"):
        treadle.verify(parse_model(WITH_SUB), FEED, tolerance=tolerance)
