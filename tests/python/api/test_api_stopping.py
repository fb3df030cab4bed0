"""Stopping an endless loop, and running from several threads."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import treadle

ENDLESS = {"limit": -1}


def assert_counts(session):
    assert session.run({"limit": 5})["count"] == 5


def test_a_timeout_stops_an_endless_loop(counter):
    for runner in (treadle.Session(counter), counter):
        with pytest.raises(treadle.Cancelled, match="time"):
            runner.run(ENDLESS, timeout=0.05)
        assert_counts(runner)


def test_cancel_stops_an_endless_loop_while_other_threads_go_on(counter):
    session = treadle.Session(counter)
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(session.run, ENDLESS, timeout=60)
        while not run.done():
            session.cancel()
    with pytest.raises(treadle.Cancelled, match="cancel"):
        run.result()
    assert_counts(session)


def test_cancel_touches_only_a_run_in_progress(counter):
    session = treadle.Session(counter)
    session.cancel()
    assert_counts(session)


def test_ctrl_c_stops_an_endless_loop(counter):
    session = treadle.Session(counter)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
            session.run(ENDLESS, timeout=60)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert_counts(session)


def test_a_session_takes_one_call_at_a_time(counter):
    session = treadle.Session(counter)
    with pytest.raises(treadle.InputError, match="one call|already|in use"):
        session.run({"limit": 5}, trace=lambda line: assert_counts(session))
    assert_counts(session)


def test_a_model_runs_from_many_threads_at_once(dense):
    def is_right(batch):
        outputs = dense.run({"x": np.full((batch, 3), batch, np.float32), "b": np.ones((batch, 2), np.float32)})
        return outputs["y"].tolist() == [[2 * batch + 1] * 2] * batch

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(is_right, range(1, 400)))
    dense.trim()
    assert is_right(3)


def test_the_process_ends_cleanly_while_daemon_threads_run(dense, counter, tmp_path):
    dense.save(tmp_path / "dense.trdl")
    counter.save(tmp_path / "counter.trdl")
    program = """if True:
        import threading, time, numpy, treadle
        def serve(model, inputs):
            while True:
                model.run(inputs)
        rows = {"x": numpy.ones((1000, 3), "f"), "b": numpy.ones((1000, 2), "f")}
        for name, inputs in [("dense", rows)] * 3 + [("counter", {"limit": -1})]:
            threading.Thread(target=serve, args=[treadle.load(name + ".trdl"), inputs], daemon=True).start()
        time.sleep(0.2)"""
    environment = os.environ | {"PYTHONPATH": os.path.dirname(treadle.__path__[0])}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, check=True, timeout=120)
