"""What tests can see of the emulator, and make it do."""

import ctypes
import enum

Refusal = enum.IntEnum(
    "Refusal",
    """empty_list heuristic_not_supported matmul_not_supported result_not_supported check_not_supported
    workspace_too_small other_shape_not_supported""",
)


class Controls(ctypes.Structure):
    """plugins/cuda/tests/emulator/controls.h explains the fields."""

    Work = ctypes.CFUNCTYPE(None)
    counts = """launches captures replays large_copies allocations stream_waits device_waits library_gemms
        gemm_workspace_bytes max_blocks used_gpus"""
    settings = "is_broken is_reversed gemm_refusal driver_version max_allocated_bytes"
    _fields_ = (
        *((name, ctypes.c_int64) for name in counts.split() + settings.split()),
        ("default_stream_work", Work),
        ("other_stream_work", Work),
        ("graphs", ctypes.c_int64),
        ("allocated_bytes", ctypes.c_int64),
    )

    def clear(self):
        ctypes.memset(ctypes.addressof(self), 0, Controls.graphs.offset)
