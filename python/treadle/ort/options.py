"""The options of sessions and runs. A tuning hint is accepted; an unsupported one that changes results raises."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NoReturn

from treadle.ort import errors
from treadle.session import Session

# Entries of the session's configuration that are no hints, each with the value that asks for nothing.
_NEUTRAL_ENTRIES = {
    "ep.context_enable": "0",
    "session.disable_cpu_ep_fallback": "0",
    "session.load_model_format": "ONNX",
    "session.model_external_initializers_file_folder_path": "",
    "session.set_denormal_as_zero": "0",
}


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _unsupported(name: str, advice: str) -> Callable[..., NoReturn]:
    def refuse(*arguments: object, **keywords: object) -> NoReturn:
        raise errors.NotImplemented(f"treadle.ort does not support {name}; {advice}")

    return refuse


@dataclass(slots=True, eq=False)
class SessionOptions:
    """Of the attributes, only `intra_op_num_threads` has an effect."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, init=False)
    _fixed_dimensions: dict[str, int] = field(default_factory=dict, init=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        if value != _NEUTRAL_ENTRIES.get(key, value):
            raise errors.NotImplemented(f"treadle.ort does not support the configuration {key}={value}")
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"the session's configuration has no entry {key}")
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._fixed_dimensions[name] = size

    add_free_dimension_override_by_denotation = _unsupported("overrides by denotation", "give the dimension's name")
    add_initializer = _unsupported("add_initializer", "list the initialiser as an input, and feed it")
    add_external_initializers = _unsupported("add_external_initializers", "keep the data's file beside the model")
    add_external_initializers_from_files_in_memory = add_external_initializers
    register_custom_ops_library = _unsupported("libraries of custom operators", "add yours to a treadle.Registry")


@dataclass(slots=True, eq=False)
class RunOptions:
    """Setting `terminate`, from any thread, ends the runs that use these options. The rest has no effect."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _terminate: bool = field(default=False, init=False)
    _entries: dict[str, str] = field(default_factory=dict, init=False)
    _running: set[Session] = field(default_factory=set, init=False)

    @property
    def terminate(self) -> bool:
        return self._terminate

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._terminate = value
        for session in list(self._running) if value else ():
            session.cancel()

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"the run's configuration has no entry {key}")
        return self._entries[key]

    add_active_adapter = _unsupported("LoRA adapters", "merge the adapter into the model")
