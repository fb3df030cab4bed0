"""Measuring the real peak memory of a call, as the kernel counts this process's resident pages."""

import ctypes
import os
import re
from pathlib import Path

import pytest

_LIBC = ctypes.CDLL(None)
_PR_SET_THP_DISABLE = 41

needs_real_memory = pytest.mark.skipif(
    "asan" in os.environ.get("LD_PRELOAD", "") or not hasattr(_LIBC, "malloc_trim"),
    reason="needs glibc's own allocator, which can give its free pages back",
)


def _status():
    lines = re.findall(r"(\w+):\s+(\d+) kB", Path("/proc/self/status").read_text())
    return {name: int(size) * 1024 for name, size in lines}


def resident_bytes():
    _LIBC.malloc_trim(0)
    return _status()["RssAnon"]


def peak_bytes_of(call):
    """The most memory that `call` adds at any moment, apart from the pages of code that it is the first to run."""
    # A huge page would count 2 MiB for one byte, and the heap's free pages would be reused without counting.
    _LIBC.prctl(_PR_SET_THP_DISABLE, 1, 0, 0, 0)
    try:
        _LIBC.malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
        before = _status()
        result = call()
        after = _status()
    finally:
        _LIBC.prctl(_PR_SET_THP_DISABLE, 0, 0, 0, 0)
    del result
    # The system may reclaim pages of code meanwhile, which must not count as growth.
    return after["VmHWM"] - before["VmRSS"] - max(after["RssFile"] - before["RssFile"], 0)
