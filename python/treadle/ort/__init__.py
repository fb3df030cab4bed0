"""The interface of the `onnxruntime` module, on Treadle: `import treadle.ort as onnxruntime`."""

from treadle.ort.binding import IOBinding, OrtValue
from treadle.ort.declarations import ModelMetadata, NodeArg
from treadle.ort.errors import Fail, InvalidArgument, InvalidGraph, InvalidProtobuf, NoSuchFile, RuntimeException
from treadle.ort.options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from treadle.ort.providers import get_all_providers, get_available_providers, get_device
from treadle.ort.session import InferenceSession
from treadle.ort.substitution import install

# The release whose interface this follows. Programs compare it with the oldest that they support.
__version__ = "1.26.0"

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "Fail",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelMetadata",
    "NoSuchFile",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "RuntimeException",
    "SessionOptions",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]


def get_version_string() -> str:
    return __version__


def _accept(*arguments: object, **keywords: object) -> None:
    """Has no effect: Treadle has no telemetry and no log, and the system's loader finds its libraries."""


disable_telemetry_events = enable_telemetry_events = preload_dlls = _accept
set_default_logger_severity = set_default_logger_verbosity = _accept
