"""Chains of convolutions that run depth-first. An observed run takes them one by one, and must give the same bits."""

import pytest
from image_graphs import ImageGraph
from product_checks import normal

import treadle
from memory.peak import needs_real_memory, peak_bytes_of
from support import assert_close, run_onnxruntime


def inverted_residual(g, stride=1, **window):
    narrow = g.conv("x", 8, then=None)
    wide = g.conv(g.conv(narrow, 96, then="Silu"), 96, window.pop("taps", 3), stride, 96, "PRelu", **window)
    y = g.conv(wide, 8, then=None)
    return g.add("Add", [y, narrow]) if stride == 1 and "pad" not in window else y


CHAINS = {
    "residual": inverted_residual,
    "stride": lambda g: inverted_residual(g, 2, taps=5),
    "stride past the window": lambda g: inverted_residual(g, 4),
    "dilation": lambda g: inverted_residual(g, dilation=3),
    "rows of padding alone": lambda g: inverted_residual(g, pad=7),
    "stem": lambda g: g.conv(g.conv(g.conv("x", 96, 3), 96, 3, group=24), 16, 3, 2),
    "winograd": lambda g: g.conv(g.conv(g.conv("x", 64), 32, 3), 32, 3),
}


@pytest.mark.parametrize("build", CHAINS.values(), ids=CHAINS)
def test_bands_change_no_bit(build):
    g = ImageGraph(3)
    source = g.model(build(g))
    model = treadle.compile(source)
    for shape in [(1, 3, 203, 61), (3, 3, 37, 70), (1, 3, 9, 9)]:
        feed = {"x": normal(*shape)}
        whole = model.run(feed, check_nan=True)
        assert_close(whole, run_onnxruntime(source, feed))
        for threads in (1, 2, 3):
            assert_close(treadle.Session(model, threads=threads).run(feed), whole, 0)


@needs_real_memory
def test_the_wide_images_are_never_written_out():
    g = ImageGraph(3)
    session = treadle.Session(treadle.compile(g.model(inverted_residual(g))), threads=1)
    feed = {"x": normal(1, 3, 256, 128)}
    assert peak_bytes_of(lambda: session.run(feed)) < 96 * 256 * 128 * 4 / 2
