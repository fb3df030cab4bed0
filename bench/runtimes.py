"""Each runtime behind one interface, at its best settings for float32 latency.

A runtime is imported only in the processes that measure it.
"""

import os
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

Feed = Mapping[str, Any]
Run = Callable[[Feed], Any]


class Runtime:
    """Making one imports its package, so that no timing includes that."""

    title: str
    distribution: str

    def open(self, path: Path, threads: int) -> Run:
        raise NotImplementedError

    def outputs(self, result: Any) -> list[Any]:
        """What a run returned, as arrays in the model's order."""
        return list(result.values())


class Treadle(Runtime):
    title = "Treadle"
    distribution = "treadle"

    def __init__(self) -> None:
        import treadle

        self.package = treadle

    def open(self, path: Path, threads: int) -> Run:
        model = self.package.load(path) if path.suffix == ".trdl" else self.package.compile(path)
        return self.package.Session(model, threads=threads).run


class OnnxRuntime(Runtime):
    title = "ONNX Runtime"
    distribution = "onnxruntime"
    OPTIMIZED_SUFFIX = ".optimized.onnx"

    def __init__(self) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        self.package = onnxruntime

    def open(self, path: Path, threads: int, save_optimized: Path | None = None) -> Run:
        options = self.package.SessionOptions()
        options.intra_op_num_threads = threads
        options.inter_op_num_threads = 1
        options.log_severity_level = 3
        if save_optimized:
            options.optimized_model_filepath = str(save_optimized)
        if path.name.endswith(self.OPTIMIZED_SUFFIX):
            options.graph_optimization_level = self.package.GraphOptimizationLevel.ORT_DISABLE_ALL
        return partial(self.package.InferenceSession(path, options, providers=["CPUExecutionProvider"]).run, None)

    def outputs(self, result: Any) -> list[Any]:
        return list(result)


class OpenVino(Runtime):
    title = "OpenVINO"
    distribution = "openvino"

    def __init__(self) -> None:
        # Where its telemetry package cannot be imported, OpenVINO uses a stub that sends nothing.
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
        import openvino

        self.package = openvino

    def open(self, path: Path, threads: int) -> Run:
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": threads,
            "NUM_STREAMS": 1,
            "ENABLE_HYPER_THREADING": True,
        }
        request = self.package.Core().compile_model(path, "CPU", settings).create_infer_request()
        return partial(request.infer, share_inputs=True, share_outputs=True)


PEERS: list[type[Runtime]] = [OnnxRuntime, OpenVino]
