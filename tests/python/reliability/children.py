"""Running Python in a process of its own, under caps, and learning what it cost."""

import json
import os
import subprocess
import sys

import pytest

IS_STRESS_TEST = "TREADLE_STRESS" in os.environ
stress_only = pytest.mark.skipif(not IS_STRESS_TEST, reason="is long, so only `make stress` runs it")

_PRELUDE = """
import json, os, re, resource, signal, sys, time, warnings
import numpy as np
import treadle

def status_bytes(name):
    return int(re.search(name + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024

def cap_memory(more):
    resource.setrlimit(resource.RLIMIT_AS, (status_bytes("VmSize") + more, resource.RLIM_INFINITY))

def measure(call):
    '''Prints the processor time that the call took, the growth of the peak memory, and its result or error.'''
    start, before = time.process_time(), status_bytes("VmRSS")
    try:
        outcome = {"result": call()}
    except treadle.Error as error:
        outcome = {"error": f"{type(error).__name__}: {error}"}
    print(json.dumps(outcome | {"seconds": time.process_time() - start, "bytes": status_bytes("VmHWM") - before}))

warnings.simplefilter("ignore")
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
"""


def command_for(code, *arguments):
    return [sys.executable, "-c", _PRELUDE + code, *map(str, arguments)]


def report_of(code, *arguments):
    """What the child prints, as JSON."""
    child = subprocess.run(command_for(code, *arguments), capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    return json.loads(child.stdout)
