"""Makes `import onnxruntime` give Treadle, for code that cannot be edited."""

import importlib.machinery
import importlib.util
import sys
from collections.abc import Mapping

from treadle.ort import errors
from treadle.ort.element_types import TypeHelper


def install() -> None:
    """From now on, in this process, `import onnxruntime` gives Treadle. Call it before anything imports the real one.

    Where the real package is installed, its tools that are plain Python, such as `onnxruntime.quantization`, still
    import.
    """
    if (present := sys.modules.get("onnxruntime")) is not None:
        if getattr(present, "install", None) is install:
            return
        raise RuntimeError("onnxruntime is already imported; call treadle.ort.install() before whatever imports it")
    real = importlib.util.find_spec("onnxruntime")
    folders = list(real.submodule_search_locations or ()) if real else []
    package = sys.modules["treadle.ort"]
    interface = {name: getattr(package, name) for name in [*package.__all__, "__version__"]}
    exceptions = {name: value for name, value in vars(errors).items() if isinstance(value, type)}

    _add_module("onnxruntime", interface, folders)
    _add_module("onnxruntime.capi", {}, [])
    for name in ("onnxruntime_pybind11_state", "_pybind_state", "onnxruntime_inference_collection"):
        _add_module(f"onnxruntime.capi.{name}", interface | exceptions, None)
    if importlib.util.find_spec("onnxruntime.transformers"):
        importlib.import_module("onnxruntime.transformers")
    else:
        _add_module("onnxruntime.transformers", {}, [])
    _add_module("onnxruntime.transformers.io_binding_helper", {"TypeHelper": TypeHelper}, None)


def _add_module(name: str, members: Mapping[str, object], folders: list[str] | None) -> None:
    """`folders` are where a package's other modules lie; None for a plain module."""
    spec = importlib.machinery.ModuleSpec(name, None, origin=__file__)
    spec.submodule_search_locations = folders
    spec.has_location = True
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    vars(module).update(members)
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)
