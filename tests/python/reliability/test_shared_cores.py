"""Processes that share their cores lose little to each other's waiting workers. It needs an otherwise idle machine."""

import os
import subprocess

import pytest
from children import command_for, stress_only

import treadle

BUSY = """
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
model = treadle.load(sys.argv[1])
session, inputs = treadle.Session(model), {info.name: np.ones((1, int(sys.argv[2])), np.int64) for info in model.inputs}
session.run(inputs)
print(flush=True)
sys.stdin.read()
runs, start = 0, time.monotonic()
while time.monotonic() < start + 3:
    session.run(inputs)
    runs += 1
print(runs / (time.monotonic() - start))
"""


def runs_per_second(path, tokens, processes):
    command = command_for(BUSY, path, tokens)
    children = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(processes)]
    for child in children:
        child.stdout.readline()
    for child in children:
        child.stdin.close()
    assert [child.wait() for child in children] == [0] * processes
    return sum(float(child.stdout.read()) for child in children)


@stress_only
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
@pytest.mark.parametrize("tokens", [16, 128])
def test_four_busy_processes_on_two_cores_keep_the_throughput_of_one(tokens, minilm_path, tmp_path):
    treadle.compile(minilm_path).save(tmp_path / "minilm.trdl")
    one, four = (runs_per_second(tmp_path / "minilm.trdl", tokens, processes) for processes in (1, 4))
    print(f"MiniLM on {tokens} tokens: {one:.1f} runs/s in one process, {four:.1f} in four: {four / one:.0%}")
    assert four >= 0.85 * one
