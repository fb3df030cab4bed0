"""The Open Inference Protocol, and how the server treats clients that misbehave."""

import asyncio
import concurrent.futures
import contextlib
import functools
import gc
import gzip
import json
import random
import resource
import signal
import socket
import sys
import time
import tracemalloc

import numpy as np
import onnx
import pytest
import uvicorn
import uvloop

import treadle
from running_server import wait_until
from support import parse_model, single_node_model
from support.command import Command, python_environment
from treadle.serve import create_app, limits
from treadle.serve import server as http_server
from treadle.serve.messages import Refusal
from treadle.serve.open_inference import read_request

GRAPHS = {
    "lookup": "g (int64[n, m] i) => (y, z) <float[3] t = {10, 20, 30}> { y = Gather(t, i) z = Neg(y) }",
    "types": """g (string[n] s, float16[n] h, bool[n] b, uint64[n] u, int4[n] q, complex64[n] c, seq(float[k]) l)
        => (s2, h2, b2, u2, q2, c2, l2) {
        s2 = Identity(s) h2 = Neg(h) b2 = Not(b) u2 = Identity(u) q2 = Identity(q) c2 = Identity(c) l2 = Identity(l)
    }""",
    "count": """g (int64 trips) => (y) {
        y = Loop(trips, "", trips) <body = body (int64 i, bool go, int64 v) => (bool go, w) { w = Max(v, i) }>
    }""",
    "fill": "g (int64[1] size) => (y) { y = ConstantOfShape(size) }",
    "maps": 'g (float[n, 2] x) => (y) { y = ai.onnx.ml.ZipMap<classlabels_strings = ["no", "yes"]>(x) }',
}
LOOKUP = "/v2/models/lookup/infer"
COUNT = "/v2/models/count/infer"


def tensor(name, datatype, data, shape=None):
    return {"name": name, "datatype": datatype, "shape": list(np.shape(data)) if shape is None else shape, "data": data}


def lookup(*indices):
    return {"inputs": [tensor("i", "INT64", [list(indices)])]}


def count(trips):
    return {"inputs": [tensor("trips", "INT64", [trips], [])]}


def binary(request, *blocks):
    header = json.dumps(request).encode()
    return {"body": header + b"".join(blocks), "headers": {"Inference-Header-Content-Length": str(len(header))}}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, graph in GRAPHS.items():
        onnx.save(parse_model(graph), folder / f"{name}.onnx")
    return {name: folder / f"{name}.onnx" for name in GRAPHS}


@pytest.fixture(scope="module")
def server(start_server, files):
    options = ["--workers", 1, "--max-queue", 2, "--max-body", "12MB", "--memory-limit", "8MB"]
    with start_server(*files.values(), *options, "--allow-host", "proxy.test") as running:
        yield running


def test_health_and_metadata(server):
    assert server.json("/v2/health/live")["live"] and server.json("/v2/health/ready")["ready"]
    assert server.json("/v2")["extensions"] == ["binary_tensor_data"]
    assert server.json("/v2/models/lookup/versions/1/ready") == {"name": "lookup", "ready": True}
    assert server.json("/v2/models/lookup")["inputs"] == [{"name": "i", "datatype": "INT64", "shape": [-1, -1]}]
    assert [model["id"] for model in server.json("/v1/models")["data"]] == list(GRAPHS)
    for path in ("/v2/models/absent", "/v2/models/lookup/versions/2", "/v2/models/..%2Flookup.onnx", "/"):
        assert isinstance(server.json(path, status=404)["error"], str)
    server.json(LOOKUP, status=405)


def test_json_may_be_flat_nested_or_compressed(server):
    expected = {"name": "z", "datatype": "FP32", "shape": [1, 2], "data": [-30, -10]}
    flat = {"id": "a\r\nb", "inputs": [tensor("i", "INT64", [2, 0], [1, 2])], "outputs": [{"name": "z"}]}
    assert server.json(LOOKUP, flat) == {
        "model_name": "lookup",
        "model_version": "1",
        "id": "a\r\nb",
        "outputs": [expected],
    }
    packed = gzip.compress(json.dumps(lookup(2, 0)).encode())
    assert server.json(LOOKUP, packed, headers={"Content-Encoding": "gzip"})["outputs"][1] == expected


def test_every_type_travels_as_json_and_as_bytes(server):
    arrays = [
        ("s", "BYTES", ["é", ""], b"\2\0\0\0\xc3\xa9\0\0\0\0"),
        ("h", "FP16", [0.5, -2], np.float16([0.5, -2]).tobytes()),
        ("b", "BOOL", [True, False], b"\7\0"),
        ("u", "UINT64", [2**64 - 1, 1], np.uint64([2**64 - 1, 1]).tobytes()),
        ("q", "INT8", [-8, 7], b"\xf8\7"),
        ("c", "FP32", [[1, 2], [3, 4]], np.float32([1, 2, 3, 4]).tobytes()),
        ("l.0", "FP32", [5], np.float32([5]).tobytes()),
    ]
    inputs = [tensor(*entry[:3]) for entry in arrays]
    outputs = server.json("/v2/models/types/infer", {"inputs": inputs})["outputs"]
    expected = [["é", ""], [-0.5, 2], [False, True], [2**64 - 1, 1], [-8, 7], [1, 2, 3, 4], [5]]
    assert [output["data"] for output in outputs] == expected and outputs[-1]["name"] == "l2.0"

    blocks = [entry[3] for entry in arrays]
    for entry, block in zip(inputs, blocks, strict=True):
        entry |= {"data": None, "parameters": {"binary_data_size": len(block)}}
    request = {"inputs": inputs, "parameters": {"binary_data_output": True}}
    response = server.send("/v2/models/types/infer", **binary(request, *blocks))
    blocks[1:3] = np.float16([-0.5, 2]).tobytes(), b"\0\1"
    assert response.body[int(response.headers["Inference-Header-Content-Length"]) :] == b"".join(blocks)


def test_maps_travel_as_values_and_keys(server):
    outputs = server.json("/v2/models/maps/infer", {"inputs": [tensor("x", "FP32", [[1, 2], [3, 4]])]})["outputs"]
    assert [(each["name"], each["data"]) for each in outputs] == [("y", [1, 2, 3, 4]), ("y.keys", ["no", "yes"])]


@pytest.mark.parametrize(
    ("body", "status", "part"),
    [
        (b"", 400, "not JSON"),
        (b"\xff\xfe{\0}\0", 400, "not JSON"),
        (b"[]", 400, "object"),
        (b'{"inputs": ' + b"[" * 5000, 400, "nest"),
        (b'{"inputs": [' + b"[]," * (limits.MAX_JSON_CONTAINERS + 1) + b"1]}", 413, "lists"),
        ({"inputs": [1]}, 400, "objects"),
        ({"inputs": []}, 400, "missing"),
        (lookup(3), 400, "out of range"),
        (lookup(1.5), 400, "not INT64"),
        (lookup(2**63), 400, '"i"'),
        ({"inputs": [tensor("i", "INT32", [[1]])]}, 400, "int64"),
        ({"inputs": [tensor("i", "INT64", [1], [2**30, 2**30])]}, 400, "do not fill"),
        ({"inputs": [tensor("i", "INT64", [], [0] + [2**30] * 9)]}, 400, '"i"'),
        ({"inputs": lookup(1)["inputs"] * 2}, 400, "twice"),
        (lookup(1) | {"outputs": [{"name": "x"}]}, 400, "no output"),
        (lookup(1) | {"outputs": [{"name": "y", "parameters": {"classification": 2}}]}, 400, "extension"),
        ({"inputs": [tensor("i", "INT64", [0] * 300_000, [1, 300_000])]}, 413, "memory_limit"),
    ],
    ids=range(17),
)
def test_a_bad_request_is_told_why(server, body, status, part):
    assert part in server.json(LOOKUP, body, status)["error"]


def test_brackets_in_a_string_are_no_nesting(server):
    assert server.json(LOOKUP, lookup(0) | {"id": '\\"[' * 99 + "\\"})["id"].count("[") == 99


def test_a_run_above_the_memory_limit_is_refused(server):
    assert (
        "memory_limit"
        in server.json("/v2/models/fill/infer", {"inputs": [tensor("size", "INT64", [2**32])]}, 413)["error"]
    )


def test_a_body_above_the_limit_is_refused_however_it_comes(server):
    server.json(LOOKUP, b"", 413, headers={"Content-Length": "12000001"})
    server.json(LOOKUP, (b" " * 1_000_000 for _ in range(13)), 413)
    server.json(LOOKUP, gzip.compress(b" " * 13_000_000, 1), 413, headers={"Content-Encoding": "gzip"})


def test_no_bytes_get_past_the_parser_with_another_error():
    inputs = [
        {"name": "a", "datatype": "BYTES", "shape": [2], "parameters": {"binary_data_size": 9}},
        {"name": "b", "datatype": "FP16", "shape": [1, 2], "parameters": {"binary_data_size": 4}},
        tensor("c", "UINT8", [[1, 2], [3, 4]]),
    ]
    seed = binary({"inputs": inputs}, b"\1\0\0\0x\0\0\0\0", b"abcd")
    words = [
        b"-1",
        b"1e999",
        b"null",
        b"true",
        b"[]",
        b"{}",
        b'"',
        b"9" * 30,
        b"\xff",
        b"0",
        b"BOOL",
        b"BF16",
        b"[[]],",
    ]
    choice, accepted = random.Random(0), 0
    for _ in range(20_000):
        start, word, cut = choice.randrange(len(seed["body"])), choice.choice(words), choice.randrange(5)
        body = seed["body"][:start] + word + seed["body"][start + cut :]
        try:
            accepted += bool(read_request(body, str(len(body) - 13).encode()))
        except Refusal:
            continue
    assert accepted > 100


def test_the_memory_of_a_rejected_request_is_freed_at_once(files):
    app = create_app({"lookup": files["lookup"]})
    body = json.dumps(lookup(3)).encode() + b" " * 1_000_000

    async def bytes_held_after(requests):
        for _ in range(requests):
            received, sent = asyncio.Queue(), asyncio.Queue()
            received.put_nowait({"type": "http.request", "body": body})
            scope = {"type": "http", "method": "POST", "path": LOOKUP, "headers": [(b"host", b"localhost")]}
            await app(scope, received.get, sent.put)
            assert sent.get_nowait()["status"] == 400
        return tracemalloc.get_traced_memory()[0]

    with contextlib.ExitStack() as cleanup:
        gc.disable()
        cleanup.callback(gc.enable)
        tracemalloc.start()
        cleanup.callback(tracemalloc.stop)
        assert asyncio.run(bytes_held_after(10)) < 3 * len(body)


def test_a_web_page_cannot_use_it(server):
    for headers in (
        {"Host": "site.test"},
        {"Host": "localhost.site.test"},
        {"Origin": "http://site.test"},
        {"Origin": "null"},
    ):
        server.json(LOOKUP, lookup(0), 403, headers=headers)
    for headers in (
        {"Host": "[::1]:80"},
        {"Host": "proxy.test"},
        {"Host": "localhost:1", "Origin": "http://localhost:1"},
    ):
        server.json(LOOKUP, lookup(0), headers=headers)


def test_a_failure_is_one_line_of_the_log_and_is_counted(server):
    lines, failures = len(server.log.splitlines()), server.metric("treadle_failures_total", status=400, model="lookup")
    server.json(LOOKUP, {"inputs": [tensor("i\nforged\x1b", "INT64", [[1]])]}, 400)
    server.json("/v2/models/a%0Aforged", status=404)
    assert len(server.log.splitlines()) == lines + 2 and "\x1b" not in server.log
    assert server.metric("treadle_failures_total", status=400, model="lookup") == failures + 1
    assert b"forged" not in server.send("/metrics").body


def test_the_metrics_tell_of_runs(server):
    names = ["requests_total", "queue_seconds_count", "compute_seconds_count", "batch_size_sum"]
    before = [server.metric(f"treadle_{name}", model="lookup") for name in names]
    server.json(LOOKUP, lookup(1))
    assert [server.metric(f"treadle_{name}", model="lookup") - 1 for name in names] == before
    assert (
        0
        <= server.metric("treadle_memory_bytes", model="lookup")
        <= 8e6
        < server.metric("process_resident_memory_bytes")
    )


def test_a_full_queue_refuses_and_clients_that_leave_free_it(server):
    endless = []
    for waiting in (0, 1, 2):
        held = server.metric("treadle_memory_bytes", model="count")
        endless.append(server.start(COUNT, count(2**62)))
        wait_until(lambda: server.metric("treadle_memory_bytes", model="count") > held)  # noqa: B023
        wait_until(lambda: server.metric("treadle_waiting", model="count") == waiting)  # noqa: B023
    response = server.send(COUNT, count(1))
    assert (response.status, response.headers["Retry-After"]) == (503, "1")
    with server.start(COUNT, count(1), missing=3) as unfinished:
        assert unfinished.recv(100).startswith(b"HTTP/1.1 503")
    server.json(LOOKUP, lookup(0))
    for connection in endless:
        connection.close()
    wait_until(lambda: server.metric("treadle_failures_total", model="count", status=499) == 3)
    assert server.json(COUNT, count(5))["outputs"][0]["data"] == [5]


def test_a_model_with_state_starts_afresh_for_each_request_and_outlives_those_that_leave(start_server, tmp_path):
    graph = """g (int64 trips, int64 past) => (y, present) {
        y = Loop(trips, "", trips) <body = body (int64 i, bool go, int64 v) => (bool go, w) { w = Max(v, i) }>
        present = Add(past, y)
    }"""
    treadle.compile(parse_model(graph), state="auto").save(tmp_path / "count.trdl")
    with start_server(tmp_path / "count.trdl", "--max-queue", 1) as server:
        endless = [server.start(COUNT, count(2**62)) for _ in range(2)]
        wait_until(lambda: server.metric("treadle_waiting") == 1)
        server.json(COUNT, count(1), 503)
        for connection in endless:
            connection.close()
        wait_until(lambda: server.metric("treadle_failures_total", status=499) == 2)
        _, past = server.json(COUNT, count(5))["outputs"]
        assert server.json(COUNT, {"inputs": [*count(2)["inputs"], past]})["outputs"][1] == past | {"data": [7]}
        assert server.json(COUNT, count(2))["outputs"][1] == past | {"data": [2]}
        assert (
            '"past"' in server.json(COUNT, {"inputs": [*count(2)["inputs"], tensor("past", "FP32", [1])]}, 400)["error"]
        )


def test_slow_and_malformed_clients_hold_up_nobody(server):
    slow = [server.start(LOOKUP, lookup(0), missing=3) for _ in range(20)]
    slow += [socket.create_connection(("127.0.0.1", server.port)) for _ in range(20)]
    long = b"Long: " + b"a" * (limits.MAX_HEADER_BYTES + 1)
    for opening in (b"\0\1 nonsense\r\n\r\n", b"GET / HTTP/1.1\r\n" + long, b"GET / HTTP/1.1\r\n" + long + b"\r\n\r\n"):
        with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
            connection.sendall(opening)
            assert connection.recv(100).startswith(b"HTTP/1.1 400")
    server.json(LOOKUP, lookup(0))
    slow[0].sendall(b"}]}")
    assert slow[0].recv(100).startswith(b"HTTP/1.1 200")
    for connection in slow:
        connection.close()


def test_connections_past_the_limit_on_files_wait_for_others_to_leave(start_server, files):
    with start_server(files["lookup"]) as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (64, 64))
        idle = [socket.create_connection(("127.0.0.1", server.port)) for _ in range(64)]
        with server.start(LOOKUP, lookup(0)) as last:
            wait_until(lambda: "cannot accept" in server.log)
            for connection in idle:
                connection.close()
            assert last.recv(100).startswith(b"HTTP/1.1 200")


def test_an_idle_connection_is_closed_but_not_one_whose_request_a_busy_server_has_not_read(files, monkeypatch):
    monkeypatch.setattr(http_server, "HEADER_SECONDS", 0.2)
    config = uvicorn.Config(create_app({"lookup": files["lookup"]}), ws="none", log_config=None)

    async def first_bytes():
        loop = asyncio.get_running_loop()
        protocol = functools.partial(http_server._BoundedProtocol, config, uvicorn.Server(config).server_state, {})
        (idle, idles_end), (late, lates_end), (bell, ringer) = (socket.socketpair() for _ in range(3))

        def stay_busy():
            loop.remove_reader(bell)
            late.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
            time.sleep(0.25)

        with idle, late, bell, ringer:
            loop.add_reader(bell, stay_busy)
            await loop.connect_accepted_socket(protocol, idles_end)
            await loop.connect_accepted_socket(protocol, lates_end)
            ringer.send(b"!")
            return [await asyncio.to_thread(client.recv, 12) for client in (idle, late)]

    assert uvloop.run(first_bytes()) == [b"", b"HTTP/1.1 200"]


def test_a_key_guards_all_but_health_and_a_timeout_stops_a_request(start_server, files):
    with start_server(f"count={files['count']}", "--timeout", 0.3, TREADLE_API_KEY="sesame") as server:
        key = {"Authorization": "Bearer sesame"}
        server.json("/v2/health/ready")
        for path, headers in {"/metrics": {}, "/v2/models/count": {"Authorization": "Bearer sesam"}}.items():
            server.json(path, status=401, headers=headers)
        assert server.json("/v1/models", status=401)["error"]["code"] == "invalid_api_key"
        assert "timeout" in server.json(COUNT, count(2**62), 503, headers=key)["error"]
        server.json(COUNT, b"{", 408, headers=key | {"Content-Length": "2"})
        assert "sesame" not in server.log


@pytest.mark.parametrize(
    ("arguments", "status", "part"),
    [("--host 0.0.0.0", 2, "--no-api-key"), ("model=model.onnx", 2, "same name"), ("absent.onnx", 1, "absent.onnx")],
)
def test_a_server_that_cannot_start_says_why(tmp_path, arguments, status, part):
    command = Command(sys.executable, tmp_path)
    words = ["-m", "treadle", "serve", "--port", "0", command.model(GRAPHS["fill"]), *arguments.split()]
    assert part in command(*words, status=status, env=python_environment() | {"TREADLE_API_KEY": ""}).stderr


def test_sighup_loads_new_files_and_sigterm_finishes_what_is_in_flight(start_server, tmp_path):
    def write(op):
        treadle.compile(single_node_model(op, {"x": (np.float32, ["n"])})).save(tmp_path / "model.trdl")

    path, request = "/v2/models/model/infer", {"inputs": [tensor("x", "FP32", [-4])]}

    def answer(server):
        return server.json(path, request)["outputs"][0]["data"][0]

    def answers_until(server, value):
        seen = set()
        while value not in seen:
            seen.add(answer(server))
        return seen

    write("Relu")
    with start_server(tmp_path / "model.trdl") as server, concurrent.futures.ThreadPoolExecutor(4) as pool:
        callers = [pool.submit(answers_until, server, 4) for _ in range(4)]
        write("Neg")
        assert answer(server) == 0
        server.process.send_signal(signal.SIGHUP)
        assert all(caller.result() <= {0, 4} for caller in callers)

        (tmp_path / "model.trdl").write_bytes(b"TRDL, cut short")
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: server.metric("treadle_reloads_total", result="failed"))
        assert answer(server) == 4 and "keeping the old" in server.log

        with server.start(path, request, missing=3) as in_flight:
            answer(server)
            server.process.terminate()
            wait_until(lambda: socket.socket().connect_ex(("127.0.0.1", server.port)) != 0)
            in_flight.sendall(b"}]}")
            assert in_flight.recv(100).startswith(b"HTTP/1.1 200")
        assert server.process.wait(60) == 0
