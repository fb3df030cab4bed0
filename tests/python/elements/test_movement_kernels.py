"""Operators that move data, on the cpu engine."""

import itertools

import numpy as np
import pytest
from onnx import numpy_helper
from tuned_kernels import assert_tuned, random_array

import treadle
from support import single_node_model

DTYPES = [np.uint8, np.float16, np.float32, np.int64]


def assert_node(op, registry, *feeds, tolerance=0, **options):
    source = single_node_model(op, feeds[0], dynamic=True, **options)
    present = ({name: array for name, array in feed.items() if array is not None} for feed in feeds)
    assert_tuned(source, registry, *present, tolerance=tolerance)


@pytest.mark.parametrize("perm", list(itertools.permutations(range(3)))[1:])
@pytest.mark.parametrize("dtype", DTYPES)
def test_transpose(cpu_registry, perm, dtype):
    shapes = [(2, 3, 5), (19, 1, 37), (0, 4, 4), (9, 67, 131), (16, 8, 4)]
    assert_node("Transpose", cpu_registry, *({"x": random_array(shape, dtype)} for shape in shapes), perm=perm)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("shape", [(3, 5, 7), (2, 1, 1), (11, 53, 67), (2, 3, 9001)])
def test_concat_and_split(cpu_registry, axis, shape):
    sizes = [shape[axis], 0, 1, 2]
    parts = {
        f"x{size}_{index}": random_array(shape).take(range(size), axis, mode="wrap") for index, size in enumerate(sizes)
    }
    assert_node("Concat", cpu_registry, parts, axis=axis)
    whole = np.concatenate(list(parts.values()), axis)
    assert_node("Split", cpu_registry, {"x": whole, "sizes": np.array(sizes)}, axis=axis, outputs=4)


@pytest.mark.parametrize("dtype", DTYPES)
def test_slice_follows_its_data_while_the_shapes_stay(cpu_registry, dtype):
    x = random_array((7, 43, 131), dtype)
    windows = [
        ([1, 2], [4, 99], [0, 2], [1, 1]),
        ([2, 5], [5, 102], [0, 2], [1, 1]),
        ([-1, -1], [-99, -999], [1, 2], [-2, -1]),
        ([0, 1], [99, 999], [1, -1], [1, 3]),
        ([3, 0], [3, 5], [0, 1], [1, 1]),
        ([3, 0], [6, 5], [0, 1], [2**62, 1]),
    ]
    names = ("starts", "ends", "axes", "steps")
    feeds = [{"x": x} | dict(zip(names, map(np.array, window), strict=True)) for window in windows]
    assert_node("Slice", cpu_registry, *feeds)
    assert_node("Slice", cpu_registry, {"x": x}, constants={name: feeds[2][name] for name in names})


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize(("dtype", "index_type"), [(np.float32, np.int64), (np.uint8, np.int32)])
def test_gather(cpu_registry, axis, dtype, index_type):
    x = random_array((5, 31, 67), dtype)
    generator = np.random.default_rng(0)
    lists = [
        generator.integers(-x.shape[axis], x.shape[axis], shape, index_type) for shape in [(1, 1), (0, 2), (3, 89)]
    ]
    assert_node("Gather", cpu_registry, *({"x": x, "indices": indices} for indices in lists), axis=axis)


@pytest.mark.parametrize("index", [5, -6])
def test_gather_refuses_an_index_out_of_range(index):
    inputs = {"x": random_array((5, 2)), "indices": np.array([0, index])}
    with pytest.raises(treadle.KernelError, match=str(index)):
        treadle.compile(single_node_model("Gather", inputs)).run(inputs)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize(("dtype", "index_type"), [(np.float32, np.int64), (np.uint8, np.int32)])
def test_gather_and_scatter_of_elements(axis, dtype, index_type):
    x = random_array((5, 61, 67), dtype)
    generator = np.random.default_rng(0)
    for shape in [(1, 1, 1), (2, 0, 3), (5, 61, 67), (4, 59, 3)]:
        inputs = {"x": x, "indices": generator.integers(-x.shape[axis], x.shape[axis], shape, index_type)}
        assert_node("GatherElements", None, inputs, axis=axis)
        for reduction in ["none", "add", "mul", "max", "min"] if dtype == np.float32 else ["none"]:
            updates = {"updates": random_array(shape, dtype, seed=1)}
            assert_node("ScatterElements", None, inputs | updates, axis=axis, reduction=reduction, tolerance=1e-6)


@pytest.mark.parametrize(("batch_dims", "width"), [(0, 1), (0, 2), (0, 3), (1, 1), (1, 2)])
def test_gather_and_scatter_by_tuples(batch_dims, width):
    x = random_array((5, 7, 67))
    sizes = np.array(x.shape[batch_dims : batch_dims + width])
    inputs = {"x": x, "indices": np.random.default_rng(0).integers(-sizes, sizes, (5, 131, width))}
    assert_tuned(single_node_model("GatherND", inputs, batch_dims=batch_dims), None, inputs, tolerance=0)
    inputs["updates"] = random_array((5, 131, *x.shape[width:]))
    for reduction in ["none", "add"] if batch_dims == 0 else []:
        assert_tuned(single_node_model("ScatterND", inputs, reduction=reduction), None, inputs)


@pytest.mark.parametrize("op", ["GatherElements", "GatherND", "ScatterElements"])
def test_indices_out_of_range_are_refused(op):
    inputs = {"x": random_array((5, 2)), "indices": np.array([[0], [-6]])}
    inputs |= {"updates": random_array((2, 1))} if op == "ScatterElements" else {}
    with pytest.raises(treadle.KernelError, match="-6"):
        treadle.compile(single_node_model(op, inputs)).run(inputs)


@pytest.mark.parametrize("upper", [0, 1])
def test_triangles(upper):
    feeds = [{"x": random_array((3, 67, 131)), "k": np.array(k)} for k in (0, 2, -3, 2**62, -(2**62))]
    assert_node("Trilu", None, *feeds, upper=upper)


@pytest.mark.parametrize(("op", "mode"), [("DepthToSpace", "DCR"), ("DepthToSpace", "CRD"), ("SpaceToDepth", None)])
def test_blocks_between_depth_and_space(cpu_registry, op, mode):
    feeds = [{"x": random_array(shape)} for shape in [(2, 18, 6, 9), (1, 9, 3, 3), (1, 45, 33, 39)]]
    assert_node(op, cpu_registry, *feeds, blocksize=3, mode=mode)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad(cpu_registry, mode):
    cases = [
        ((2, 3, 5), [0, 1, 2, 0, 2, 1]),
        ((2, 3, 5), [0, 2, 1, 0, 1, 2]),
        ((1, 2, 3), [2, 7, 11, 3, 6, 9]),
        ((4, 5, 6), [-1, 2, -2, 1, -1, 3]),
        ((3, 101, 97), [0, 3, 17, 1, 2, 19]),
        ((0, 2, 2), [0, 1, 1, 0, 1, 1]),
    ]
    if mode == "constant":
        cases += [((0, 2, 2), [1, 0, 0, 1, 0, 0]), ((2, 2, 2), [-3, 0, 0, 4, 0, 0])]
    feeds = [{"x": random_array(shape), "pads": np.array(pads), "value": np.array(1.5, "f")} for shape, pads in cases]
    assert_node("Pad", cpu_registry, *feeds, mode=mode)


@pytest.mark.parametrize("op", ["Expand", "Tile"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_repetition(cpu_registry, op, dtype):
    cases = [((1, 3, 1), [2, 3, 67]), ((2, 1, 5), [1, 7, 1]), ((1, 1, 1), [3, 0, 2]), ((1, 31, 1), [29, 1, 37])]
    assert_node(op, cpu_registry, *({"x": random_array(shape, dtype), "to": np.array(to)} for shape, to in cases))


@pytest.mark.parametrize("dtype", DTYPES)
def test_constant_of_shape(cpu_registry, dtype):
    feeds = [{"shape": np.array(shape)} for shape in ([3, 7], [0, 2], [301, 331])]
    assert_node("ConstantOfShape", cpu_registry, *feeds, value=numpy_helper.from_array(np.array([7], dtype)))


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64])
def test_range(dtype):
    cases = [(0, 5, 1), (1, 6, 1), (10, -3.5, -2.2), (3, 3, 1)]
    names = ("start", "limit", "delta")
    feeds = [{name: np.array(value).astype(dtype) for name, value in zip(names, case, strict=True)} for case in cases]
    assert_node("Range", None, *feeds, tolerance=1e-7)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"])
def test_resize(cpu_registry, mode, coordinates):
    scales = [
        [1, 1, 2, 2],
        [1, 1, 2.01, 2.01],
        [1, 1, 0.6, 1.7],
        [1, 3, 2, 1],
        [2, 1, 1, 1],
        [1, 1, 1, 1],
        [2, 2, 2, 2],
    ]
    feeds = [{"x": random_array((2, 3, 11, 37)), "roi": None, "scales": np.float32(scale)} for scale in scales]
    assert_node("Resize", cpu_registry, *feeds, mode=mode, coordinate_transformation_mode=coordinates, tolerance=1e-6)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_resize_with_antialiasing(cpu_registry, mode):
    cases = [((1, 2, 41, 67), [1, 2, 5, 19]), ((1, 41, 67, 1), [1, 1, 90, 1]), ((1, 9, 7, 3), [1, 4, 2, 3])]
    feeds = [
        {"x": random_array(shape), "roi": None, "scales": None, "sizes": np.array(sizes)} for shape, sizes in cases
    ]
    assert_node("Resize", cpu_registry, *feeds, mode=mode, antialias=1, tolerance=2e-6)


def test_an_infinity_reaches_only_the_outputs_that_weigh_it(cpu_registry):
    x = np.arange(20, dtype=np.float32).reshape(1, 20)
    x[0, 10] = np.inf
    source = single_node_model(
        "Resize",
        {"x": x, "roi": None},
        constants={"scales": np.float32([1, 2])},
        mode="linear",
        coordinate_transformation_mode="asymmetric",
    )
    y = treadle.compile(source, registry=cpu_registry).run({"x": x})["y"]
    assert np.flatnonzero(~np.isfinite(y)).tolist() == [19, 20, 21]


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("padding", ["zeros", "border"])
@pytest.mark.parametrize("aligned", [0, 1])
def test_grid_sample(cpu_registry, mode, padding, aligned):
    shapes = [((2, 3, 11, 13), (2, 17, 19, 2)), ((1, 1, 1, 1), (1, 1, 3, 2)), ((1, 40, 2, 5), (1, 31, 29, 2))]
    feeds = [{"x": random_array(x), "grid": random_array(grid)} for x, grid in shapes]
    feeds[0]["grid"][0, 0, :7, 0] = [np.nan, np.inf, -np.inf, 1e30, -1, 1, 0]
    assert_node(
        "GridSample", cpu_registry, *feeds, mode=mode, padding_mode=padding, align_corners=aligned, tolerance=1e-6
    )


@pytest.mark.parametrize("axis", [1, -2])
def test_writes_into_a_cache(axis):
    update = random_array((2, 3, 3, 5) if axis == 1 else (2, 7, 2, 5), seed=1)
    inputs = {"cache": random_array((2, 7, 3, 5)), "update": update, "starts": np.array([1, 0])}
    source = single_node_model("TensorScatter", inputs, opset=24, axis=axis)
    model = assert_tuned(source, None, inputs, tolerance=0)
    with pytest.raises(treadle.KernelError, match="at index 5"):
        model.run(inputs | {"starts": np.array([0, 5])})


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
@pytest.mark.parametrize("pixels", [7, 8, 32, 67])
def test_three_colours_change_places_with_their_pixels(cpu_registry, dtype, pixels):
    feeds = [{"x": random_array(shape, dtype)} for shape in [(2, 3, pixels), (2, pixels, 3)]]
    assert_node("Transpose", cpu_registry, *feeds, perm=[0, 2, 1])


@pytest.mark.parametrize("engines", [["cpu", "reference"], ["reference"]])
def test_long_rows_are_copied_whole_at_any_distance_within_a_page(engines):
    x = random_array((1025, 1201))
    inputs = {"x": x, "starts": np.array([1]), "ends": np.array([1201]), "axes": np.array([1])}
    source = single_node_model("Slice", inputs, constants=["starts", "ends", "axes"])
    np.testing.assert_array_equal(treadle.compile(source, engines=engines).run({"x": x})["y"], x[:, 1:])
