"""Cases in which ONNX Runtime gives another result, so that the expected one is worked out from the specification."""

import numpy as np
import pytest
from operator_cases import INT64_MAX, check, check_refused, counting, ints

pytestmark = pytest.mark.filterwarnings("ignore:.*reference")


def test_same_padding_counts_the_dilation():
    window = {"kernel_shape": [2], "dilations": [3], "auto_pad": "SAME_UPPER"}
    check("MaxPool", [counting(1, 1, 6)], np.float32([[[3, 4, 5, 6, 4, 5]]]), **window)


def test_same_padding_is_never_negative():
    check("Conv", [counting(1, 1, 8), counting(1, 1, 1)], np.float32([[[1, 5]]]), strides=[4], auto_pad="SAME_UPPER")


def test_a_window_that_overhangs_gives_no_output():
    check("MaxPool", [counting(1, 1, 2)], np.zeros((1, 1, 0), np.float32), kernel_shape=[3], strides=[2])


def test_a_backward_slice_towards_the_end_is_empty():
    check("Slice", [counting(4), ints(2), ints(INT64_MAX), ints(0), ints(-1)], np.float32([]))


def test_integer_products_do_not_saturate():
    check("MatMulInteger", [np.full((1, 4), 255, np.uint8), np.full((4, 1), 127, np.int8)], np.int32([[4 * 255 * 127]]))


def test_an_empty_part_must_fit_too():
    check_refused("Concat", [counting(0, 2), counting(2, 2)], "cannot join", axis=1)
