"""The check stops at the first NaN, and at an infinity that is no mask."""

import numpy as np
import pytest

import treadle
from support import parse_model

COUNTDOWN = """g (float[3] x) => (y) {
    trips = Constant<value_int = 5>()
    [countdown] y = Loop(trips, "", x) <body = body (int64 i, bool go, float[3] v) => (bool go, squared) {
        step = Constant<value_float = -1.0>()
        [lower] low = Add(v, step)
        [root] r = Sqrt(low)
        [square] squared = Mul(r, r)
    }>
}"""
START = np.float32([2.5, 4, 9])


def check(graph, optimize=True, **feed):
    return treadle.compile(parse_model(graph), optimize=optimize).run(feed, check_nan=True)


def test_a_nan_in_the_third_iteration_is_named_through_fusion(cli, tmp_path):
    np.save(tmp_path / "x.npy", START)
    message = cli("run", cli.model(COUNTDOWN), "--input", "x=x.npy", "--check-nan", status=1).stderr
    assert message.startswith('error: node "root" (Sqrt), in Loop "countdown" iteration 2:\n  it makes a NaN')
    assert 'input 0 "low", float32[3]: min -0.5, max 6' in message
    assert "1 NaN" in message


def test_without_the_source_a_fused_node_lists_its_parts():
    with pytest.raises(treadle.KernelError, match=r'(?s)iteration 2.*fused from.*"root" \(Sqrt\)'):
        check(COUNTDOWN, x=START)


def test_a_nan_on_a_device_is_found(registry):
    model = treadle.compile(parse_model(COUNTDOWN), engines=["fake"], registry=registry)
    with pytest.raises(treadle.KernelError, match="iteration 2") as raised:
        model.run({"x": START}, check_nan=True)
    assert raised.value.node == "root"


def test_a_clean_run_gives_its_outputs():
    np.testing.assert_allclose(check(COUNTDOWN, x=START + 5)["y"], START, rtol=1e-5)


def test_a_nan_in_an_input_is_told_from_a_new_one():
    with pytest.raises(treadle.KernelError, match="passes on a NaN"):
        check("g (float[2] x) => (y) { y = Neg(x) }", x=np.float32([1, np.nan]))


@pytest.mark.parametrize(("op", "x"), [("Exp", np.float32([100])), ("Log", np.float32([0])), ("Exp", np.float16([12]))])
def test_an_overflow_or_a_pole_is_an_infinity_that_should_not_be(op, x):
    dtype = "float16" if x.dtype == np.float16 else "float"
    with pytest.raises(treadle.KernelError, match="infinity from finite inputs"):
        check(f"g ({dtype}[1] x) => (y) {{ y = {op}(x) }}", x=x)


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(
    "mask",
    [
        "zero = Constant<value_float = 0.0>() low = Log(zero) on = Cast<to = 9>(keep) bias = Where(on, zero, low)",
        "bias = Log(keep)",
        "one = Constant<value_float = 1.0>() least = Constant<value_float = -3.4028234e38>()"
        "off = Sub(one, keep) half = Mul(off, least) bias = Add(half, half)",
    ],
    ids=["where", "logarithm", "sum of two masks"],
)
def test_an_attention_mask_is_fine(mask, optimize):
    graph = f"g (float[3] scores, float[3] keep) => (y) {{ {mask} masked = Add(scores, bias) y = Softmax(masked) }}"
    outputs = check(graph, optimize, scores=np.zeros(3, np.float32), keep=np.float32([1, 0, 1]))
    assert outputs["y"].tolist() == [0.5, 0, 0.5]


def test_the_check_keeps_the_dump_of_a_fused_kernel_that_fails(cli):
    model = cli.model("g (int32[4] a, int32[4] b) => (y) { [sum] s = Add(a, a) [share] q = Div(s, b) y = Add(q, a) }")
    result = cli("run", model, "--fill", "b=0", "--check-nan", "--exception-dump", "dumps", status=1)
    assert "treadle replay" in result.stderr
