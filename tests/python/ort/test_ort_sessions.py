"""Sessions behave as those of ONNX Runtime: a test that takes `ort` runs on both."""

import ctypes
import mmap
import os
import queue
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

import treadle.ort
from support import assert_close, parse_model, single_node_model

SUM = parse_model("""sum (float[batch, 2] x, float[batch, 2] b, float[2] w) => (float[batch, 2] y, float[?, 2] z)
    <float[2] w = {10, 20}> { z = Mul(x, w)  y = Add(z, b) }""").SerializeToString()
ONES = np.ones((1, 2), np.float32)
ENDLESS = parse_model("""g (bool go) => (float y) <float zero = {0}> {
    y = Loop("", go, zero) <body = b (int64 i, bool c, float v) => (bool d, float u) { d = Identity(c)  u = Neg(v) }>
}""").SerializeToString()


def described(session):
    lists = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    meta = session.get_modelmeta()
    facts = [getattr(meta, name) for name in treadle.ort.ModelMetadata.__slots__]
    return [[(value.name, value.type, value.shape) for value in values] for values in lists], facts


def test_a_model_is_described_as_onnxruntime_does():
    model = parse_model("""
        described (float[n, 3] x, int64[?] i, string s, seq(float[2]) q, optional(bool[1]) o, float[3] w)
        => (float[twice, 3] y, float[a, b] fixed, seq(float[2]) r, bool has) <float[3] w = {1, 2, 3}> {
        y = Concat<axis = 0>(x, x)  fixed = ReduceSum(x)  r = Identity(q)  has = OptionalHasElement(o)
    }""")
    model.graph.output[0].type.tensor_type.shape.dim[0].dim_param = "n + n"
    model.producer_name, model.domain, model.model_version, model.doc_string, model.graph.doc_string = (
        "p",
        "d",
        300,
        "é",
        "g",
    )
    onnx.helper.set_model_props(model, {"key": "value"})
    data = model.SerializeToString()
    assert described(treadle.ort.InferenceSession(data)) == described(onnxruntime.InferenceSession(data))


@pytest.mark.parametrize("name", ["skl_titanic", "skl_rf_iris", "magika_standard_v3_3", "genai_tiny_gpt2_fp32"])
def test_real_models_are_described_as_onnxruntime_does(shared, name):
    path = shared / f"models/{name}.onnx"
    assert described(treadle.ort.InferenceSession(path)) == described(onnxruntime.InferenceSession(path))


@pytest.mark.parametrize("size", [1, 4093, 4096, 50_001])
def test_a_file_is_described_past_its_weights_wherever_they_lie(tmp_path, size):
    """The weights are not read for the declarations, but what lies between and behind them must be."""
    weights = np.arange(size, dtype=np.float32)
    model = parse_model("""g (bool c, float[n] x, float[n] w) => (float[n] y) <float[1] w = {0}, float[1] v = {0}> {
        k = Constant<value = float[1] {0}>()
        b = If(c) <then_branch = t () => (float[n] r) <float[1] u = {0}> { r = Add(u, v) },
                   else_branch = e () => (float[n] r) { r = Identity(x) }>
        y = Sum(x, w, k, b)
    }""")
    constant, branch = model.graph.node[0].attribute[0], model.graph.node[1].attribute[0]
    for tensor in (model.graph.initializer[0], constant.t, *branch.g.initializer):
        tensor.CopyFrom(onnx.numpy_helper.from_array(weights, tensor.name))
    model.graph.initializer[1].CopyFrom(onnx.helper.make_tensor("v", onnx.TensorProto.FLOAT, [size], weights.tolist()))
    model.doc_string = model.graph.doc_string = "long " * size
    onnx.save(model, tmp_path / "m.onnx")
    session = treadle.ort.InferenceSession(tmp_path / "m.onnx")
    assert described(session) == described(treadle.ort.InferenceSession(model.SerializeToString()))
    assert [each.name for each in session.get_overridable_initializers()] == ["w"]
    assert session.get_modelmeta().graph_description == model.doc_string
    assert np.array_equal(session.run(None, {"c": np.array(True), "x": weights})[0], 5 * weights)
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString()[: 8 * size + 40])
    with pytest.raises(treadle.ort.InvalidProtobuf, match="cut short"):
        treadle.ort.InferenceSession(tmp_path / "m.onnx")


def test_a_classifier_gives_a_list_of_dicts(shared):
    path = shared / "models/skl_rf_iris.onnx"
    expected = onnxruntime.InferenceSession(path)
    feed = {expected.get_inputs()[0].name: np.array([[5, 3, 1, 0], [6, 3, 5, 2]], np.float32)}
    assert_close(treadle.ort.InferenceSession(path).run(None, feed), expected.run(None, feed))


def test_outputs_come_in_the_order_asked_for_and_are_new(ort):
    session = ort.InferenceSession(SUM)
    feed = {"x": [[1, 2]], "b": np.ones((1, 4), np.float32)[:, ::2]}
    assert [each.tolist() for each in session.run(["z", "y"], feed)] == [[[10, 40]], [[11, 41]]]
    for names in (None, []):
        y, z = session.run(names, feed)
        assert y.tolist() == [[11, 41]] and y.flags.writeable and y.flags.c_contiguous
    assert session.run(["y"], {"x": ONES[:0], "b": ONES[:0]})[0].shape == (0, 2)


def test_an_initialiser_can_be_overridden_and_dimensions_of_one_name_may_differ(ort, tmp_path):
    (tmp_path / "m.onnx").write_bytes(SUM)
    session = ort.InferenceSession(tmp_path / "m.onnx")
    before = described(session)
    assert session._model_path == str(tmp_path / "m.onnx")
    assert session.run(["y"], {"x": ONES, "b": ONES, "w": ONES[0]})[0].tolist() == [[2, 2]]
    (tmp_path / "m.onnx").unlink()
    assert session.run(["y"], {"x": ONES.repeat(2, 0), "b": ONES})[0].tolist() == [[11, 21]] * 2
    assert session.run(["y"], {"x": ONES, "b": ONES, "w": -ONES[0]})[0].tolist() == [[0, 0]]
    assert described(session) == before


def test_a_file_may_be_overwritten_before_a_call_that_compiles_again(ort, tmp_path):
    (tmp_path / "m.onnx").write_bytes(SUM)
    session = ort.InferenceSession(tmp_path / "m.onnx")
    (tmp_path / "m.onnx").write_bytes(ENDLESS)
    assert session.run(["y"], {"x": ONES, "b": ONES, "w": ONES[0]})[0].tolist() == [[2, 2]]


@pytest.mark.parametrize("changed", ["large.onnx", "weights"])
def test_a_large_file_or_external_data_that_has_changed_is_not_compiled_again(tmp_path, changed):
    model = onnx.load_from_string(SUM)
    if changed == "weights":
        model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.float32([10, 20]), "w"))
    else:
        model.doc_string = " " * (64 << 20)
    external = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(model, tmp_path / "large.onnx", **(external if changed == "weights" else {}))
    session = treadle.ort.InferenceSession(tmp_path / "large.onnx")
    assert session.run(["y"], {"x": ONES, "b": ONES})[0].tolist() == [[11, 21]]
    (tmp_path / changed).write_bytes(ENDLESS)
    with pytest.raises(treadle.ort.Fail, match="has changed"):
        session.run(None, {"x": ONES, "b": ONES, "w": ONES[0]})
    assert session.run(["y"], {"x": ONES, "b": ONES})[0].tolist() == [[11, 21]]


def test_an_optional_input_may_be_left_out(ort):
    model = parse_model("g (optional(float[1]) o) => (bool has) { has = OptionalHasElement(o) }")
    assert ort.InferenceSession(model.SerializeToString()).run(None, {}) == [False]


def test_many_threads_run_one_session_while_it_is_compiled_again(ort):
    session = ort.InferenceSession(SUM)

    def is_right(turn):
        feed = {"x": ONES.repeat(1 + turn % 3, 0) * turn, "b": ONES} | ({"w": ONES[0]} if turn % 2 else {})
        return session.run(["y"], feed)[0][-1, 0] == turn * (1 if turn % 2 else 10) + 1

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(is_right, range(300)))


def test_failures_raise_the_same_exceptions(ort, errors, tmp_path):
    with pytest.raises(errors.NoSuchFile, match="absent"):
        ort.InferenceSession(tmp_path / "absent.onnx")
    for damaged in (b"<html></html>", SUM[:-30]):
        with pytest.raises(errors.InvalidProtobuf):
            ort.InferenceSession(damaged)
    with pytest.raises(errors.InvalidGraph, match="Nonesuch"):
        ort.InferenceSession(parse_model("g (float x) => (float y) { y = Nonesuch(x) }").SerializeToString())
    session = ort.InferenceSession(SUM)
    with pytest.raises(ValueError, match="'b'"):
        session.run(None, {"x": ONES})
    for names, change in (
        (None, {"x": ONES.astype(np.float64)}),
        (None, {"x": ONES.T}),
        (None, {"q": ONES}),
        (["q"], {}),
    ):
        with pytest.raises(errors.InvalidArgument):
            session.run(names, {"x": ONES, "b": ONES} | change)


def test_an_absent_provider_warns_and_falls_back(ort):
    assert ort.get_available_providers() is not ort.get_available_providers()
    with pytest.warns(UserWarning, match="ROCM"):
        session = ort.InferenceSession(SUM, providers=["ROCMExecutionProvider", ("CPUExecutionProvider", {})])
    session.set_providers(["CPUExecutionProvider"], [{}])
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert session.get_provider_options() == {"CPUExecutionProvider": {}}


def test_hints_are_accepted_and_a_dimension_can_be_fixed(ort, errors):
    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
    options.enable_cpu_mem_arena = options.enable_mem_pattern = options.enable_mem_reuse = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    options.add_free_dimension_override_by_denotation("DATA_BATCH", 5)
    options.add_free_dimension_override_by_name("batch", 1)
    options.add_free_dimension_override_by_name("unused", 5)
    with pytest.raises(AttributeError):
        options.misspelt = 1
    session = ort.InferenceSession(SUM, sess_options=options)
    assert session.get_inputs()[0].shape == [1, 2]
    with pytest.raises(errors.InvalidArgument):
        session.run(None, {"x": ONES.repeat(2, 0), "b": ONES})


def test_an_option_that_would_change_results_raises():
    options = treadle.ort.SessionOptions()
    with pytest.raises(treadle.ort.errors.NotImplemented, match="load_model_format"):
        options.add_session_config_entry("session.load_model_format", "ORT")
    with pytest.raises(treadle.ort.errors.NotImplemented, match="add_initializer"):
        options.add_initializer("w", treadle.ort.OrtValue.ortvalue_from_numpy(ONES))


def test_terminate_ends_a_run():
    session, options = treadle.ort.InferenceSession(ENDLESS), treadle.ort.RunOptions()
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(session.run, None, {"go": np.array(True)}, options)
        with pytest.raises(TimeoutError):
            run.result(timeout=0.05)
        while not run.done():
            options.terminate = True
    with pytest.raises(treadle.ort.Fail):
        run.result()
    with pytest.raises(treadle.ort.Fail, match="terminate"):
        session.run(None, {"go": np.array(False)}, options)


def test_an_asynchronous_run_reports_to_its_callback():
    session, reports = treadle.ort.InferenceSession(SUM), queue.Queue()
    session.run_async(["y"], {"x": ONES, "b": ONES}, lambda *report: reports.put(report), "mine")
    (y,), user_data, error = reports.get(timeout=60)
    assert (y.tolist(), user_data, error) == ([[11, 21]], "mine", "")
    session.run_async(["y"], {"x": ONES}, lambda *report: reports.put(report), None)
    assert "missing" in reports.get(timeout=60)[2]


def test_sessions_use_the_compile_cache(cache):
    treadle.ort.InferenceSession(SUM)
    assert len(list(cache.iterdir())) == 1


def test_new_weights_are_used_though_the_file_has_its_old_size_and_time(cache, tmp_path):
    path, x = tmp_path / "m.onnx", np.zeros(50_000, np.float32)
    for value in (1, 2):
        weights = np.where(np.arange(len(x)) == 25_000, value, x)
        onnx.save(single_node_model("Add", {"x": x, "w": weights}, constants=["w"]), path)
        os.utime(path, (0, 0))
        assert treadle.ort.InferenceSession(path).run(None, {"x": x})[0].sum() == value


def test_by_default_only_a_model_that_is_on_the_disk_already_is_cached(tmp_path, monkeypatch):
    monkeypatch.delenv("TREADLE_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    with open(os.memfd_create("decrypted"), "wb", buffering=0) as nameless:
        nameless.write(SUM)
        for source in (SUM, f"/proc/self/fd/{nameless.fileno()}"):
            # Overriding the initialiser compiles the model again.
            treadle.ort.InferenceSession(source).run(None, {"x": ONES, "b": ONES, "w": ONES[0]})
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "sum.onnx").write_bytes(SUM)
    treadle.ort.InferenceSession(tmp_path / "sum.onnx")
    assert len(list((tmp_path / "home").rglob("*.trdl"))) == 1


def test_a_binding_reads_and_writes_the_callers_memory(ort):
    session, x, y = ort.InferenceSession(SUM), ONES.copy(), np.zeros_like(ONES)
    binding = ort.IOBinding(session)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_cpu_input("b", ONES)
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    x *= 2
    session.run_with_iobinding(binding)
    assert y.tolist() == [[21, 41]]
    assert [each.tolist() for each in binding.copy_outputs_to_cpu()] == [[[20, 40]], [[21, 41]]]
    assert binding.get_outputs()[1].data_ptr() == y.ctypes.data


def test_a_bound_output_may_replace_an_input(ort):
    session, state = ort.InferenceSession(SUM), ort.OrtValue.ortvalue_from_shape_and_type([1, 2], np.float32)
    state.update_inplace(ONES)
    binding = session.io_binding()
    binding.bind_cpu_input("x", ONES)
    binding.bind_ortvalue_input("b", state)
    binding.bind_ortvalue_output("y", state)
    for _ in range(3):
        session.run_with_iobinding(binding)
    assert state.numpy().tolist() == [[31, 61]]


def test_values_go_in_and_out(ort):
    value = ort.OrtValue.ortvalue_from_numpy(ONES)
    assert (value.shape(), value.data_type(), value.element_type(), value.device_name()) == (
        [1, 2],
        "tensor(float)",
        1,
        "cpu",
    )
    assert value.data_ptr() == ONES.ctypes.data
    session = ort.InferenceSession(SUM)
    assert session.run_with_ort_values(["y"], {"x": value, "b": value})[0].numpy().tolist() == [[11, 21]]
    assert session.run(["y"], {"x": value, "b": value})[0].tolist() == [[11, 21]]


def session_of(ort, graph, **options):
    return ort.InferenceSession(parse_model(graph, **options).SerializeToString())


@pytest.mark.parametrize(
    ("element", "fed", "expected"),
    [
        ("string", np.array(["a", np.nan, None, 3, 2.5], object), ["a", "nan", "None", "3", "2.5"]),
        ("string", ["a", None, 3], ["a", "None", "3"]),
        ("bool", [0, 1], [False, True]),
        ("int64", [1.0, -2.0], [1, -2]),
        ("float", [1, True], [1, 1]),
    ],
)
def test_a_feed_is_converted(ort, element, fed, expected):
    session = session_of(ort, f"g ({element}[?] x) => ({element}[?] y) {{ y = Identity(x) }}")
    assert session.run(None, {"x": fed})[0].tolist() == expected


@pytest.mark.parametrize(
    ("element", "fed"), [("int64", [1.5]), ("uint8", [-1]), ("bool", [2]), ("string", [["a"], []]), ("string", ONES[0])]
)
def test_a_feed_that_would_lose_something_is_refused(element, fed):
    session = session_of(treadle.ort, f"g ({element}[?] x) => ({element}[?] y) {{ y = Identity(x) }}")
    with pytest.raises(treadle.ort.InvalidArgument, match='"x"'):
        session.run(None, {"x": fed})


def test_none_in_a_feed_is_an_input_left_out(ort, errors):
    session = ort.InferenceSession(SUM)
    assert session.run(["y"], {"x": ONES, "b": ONES, "w": None, "unknown": None})[0].tolist() == [[11, 21]]
    with pytest.raises(errors.Fail):
        session.run(None, {"x": ONES, "b": None})


def test_a_scalar_fed_as_a_list_of_one_gives_results_of_that_rank(ort):
    session = session_of(ort, "g (float x) => (y) { y = Neg(x) }")
    for shape in [(1,), (), (1,)]:
        assert session.run(None, {"x": np.ones(shape, np.float32)})[0].shape == shape


def test_a_scalar_fed_as_a_list_of_one_stays_a_scalar_where_the_model_needs_that():
    graph = "g (int64 x) => (y) <int64[1] a = {0}> { u = Unsqueeze(x, a)  y = Concat<axis = 0>(u, a) }"
    assert session_of(treadle.ort, graph).run(None, {"x": np.array([5])})[0].tolist() == [5, 0]


CPU = "CPUExecutionProvider"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("providers", "options"),
    [(CPU, None), ([CPU], {}), ([CPU], {"a": 1}), ([CPU], [None]), ([CPU], [{}, {}]), (None, [{}])],
)
def test_providers_may_be_given_loosely(ort, providers, options):
    assert ort.InferenceSession(SUM, providers=providers, provider_options=options).get_providers() == [CPU]


@pytest.mark.parametrize(
    ("node", "error"),
    [("Gather", "InvalidArgument"), ("GatherND", "InvalidArgument"), ("Add", "Fail"), ("Reshape", "Fail")],
)
def test_a_bad_index_is_an_invalid_argument_and_another_fault_of_a_node_a_failure(ort, errors, node, error):
    session = session_of(ort, f"g (int64[?] x, int64[?] i) => (y) {{ y = {node}(x, i) }}")
    with pytest.raises(getattr(errors, error)):
        session.run(None, {"x": [1, 2], "i": [5, 2, 1] if node == "Add" else [5]})


def test_set_seed_makes_later_sessions_draw_the_same(ort, monkeypatch):
    monkeypatch.setattr(treadle.ort.options.process_options, "seed", None)

    def draws(seed):
        ort.set_seed(seed)
        session = session_of(ort, "g (float[8] x) => (y) { y = RandomUniformLike(x) }", opset=21)
        return [session.run(None, {"x": [0] * 8})[0].tolist() for _ in range(2)]

    first, second = draws(3)
    assert first != second and draws(3) == [first, second] != draws(4)


def test_the_lesser_names_are_there(ort):
    assert ort.get_build_info().startswith("ORT Build Info")
    device = ort.OrtDevice.make("cpu", 0)
    assert (device.device_type(), device.device_id()) == (0, 0) and hasattr(ort.SessionIOBinding, "bind_input")
    session = ort.InferenceSession(SUM)
    assert [[value.name for value in values] for values in (session._inputs_meta, session._outputs_meta)] == [
        ["x", "b"],
        ["y", "z"],
    ]


def test_sessions_without_threads_of_their_own_take_the_global_count(monkeypatch):
    monkeypatch.setattr(treadle.ort.options.process_options, "threads", 0)
    counts = []
    native = treadle._core.OrtSession
    monkeypatch.setattr(treadle._core, "OrtSession", lambda *given: counts.append(given[1]) or native(*given))
    treadle.ort.set_global_thread_pool_sizes(1, 4)
    for own in (True, False):
        treadle.ort.InferenceSession(SUM, treadle.ort.SessionOptions(2, use_per_session_threads=own))
    assert counts == [2, 1]


def test_no_dict_is_made_when_only_the_label_is_asked_for():
    model = parse_model("""g (float[n, 3] x) => (int64[n] label, seq(map(int64, float)) scores) {
        label = ArgMax<axis = 1, keepdims = 0>(x)  scores = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 8, 9]>(x) }""")
    model.opset_import.add(domain="ai.onnx.ml", version=3)
    session, feed = treadle.ort.InferenceSession(model.SerializeToString()), {"x": np.eye(10_000, 3, dtype=np.float32)}
    tracemalloc.start()
    session.run(["label"], feed)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100_000
    assert session.run(["scores"], feed)[0][1:3] == [{7: 0, 8: 1, 9: 0}, {7: 0, 8: 0, 9: 1}]


def decode(ort, model, caches):
    """Feeds a prompt of three tokens and then two more, with each cache bound as both past and present."""
    session, random, results = ort.InferenceSession(model.SerializeToString()), np.random.default_rng(0), []
    binding = session.io_binding()
    binding.bind_output("y")
    for name, cache in zip(["key", "value"], caches, strict=True):
        binding.bind_input(f"past_{name}", "cpu", 0, np.float32, cache.shape, cache.ctypes.data)
        binding.bind_output(f"present_{name}", "cpu", 0, np.float32, cache.shape, cache.ctypes.data)
    for count, total in [(3, 3), (1, 4), (1, 5)]:
        feed = {name: random.normal(size=(1, count, 8)).astype(np.float32) for name in "qkv"}
        for name, value in (feed | {"last": np.int32([total - 1]), "total": np.int32([total])}).items():
            binding.bind_cpu_input(name, value)
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        results.append(binding.get_outputs()[0].numpy().copy())
    return [*results, *(cache[:, :, :5].copy() for cache in caches)]


def test_one_buffer_as_past_and_present_is_updated_in_place(attention):
    size = 16 << 20
    caches = [np.frombuffer(mmap.mmap(-1, size), np.float32).reshape(1, 1, -1, 8) for _ in range(2)]
    assert_close(decode(treadle.ort, attention, caches), decode(onnxruntime, attention, np.zeros((2, 1, 1, 9, 8), "f")))
    # The system has given no memory to a page that was never read or written.
    for cache in caches:
        is_resident = (ctypes.c_ubyte * (size // mmap.PAGESIZE))()
        assert ctypes.CDLL(None).mincore(ctypes.c_void_p(cache.ctypes.data), ctypes.c_size_t(size), is_resident) == 0
        assert is_resident[0] and not any(is_resident[len(is_resident) // 2 :])


def test_a_shared_buffer_that_is_full_is_an_error(attention):
    with pytest.raises(treadle.ort.Fail, match="cache of length 4"):
        decode(treadle.ort, attention, np.zeros((2, 1, 1, 4, 8), np.float32))


def test_an_output_that_shares_an_input_which_is_read_later_is_right():
    graph = """g (float[1, 1, 2, 1] past, float[1, 1, 1, 1] row, int64[1] at) => (present, difference) {
        present = TensorScatter(past, row, at)  difference = Sub(present, past) }"""
    session = treadle.ort.InferenceSession(parse_model(graph, opset=24).SerializeToString())
    cache, binding = treadle.ort.OrtValue(np.ones((1, 1, 2, 1), np.float32)), session.io_binding()
    binding.bind_ortvalue_input("past", cache)
    binding.bind_cpu_input("row", np.full((1, 1, 1, 1), 5, np.float32))
    binding.bind_cpu_input("at", np.array([1]))
    binding.bind_ortvalue_output("present", cache)
    binding.bind_output("difference")
    session.run_with_iobinding(binding)
    assert [each.ravel().tolist() for each in binding.copy_outputs_to_cpu()] == [[1, 5], [0, 4]]
