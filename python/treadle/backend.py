"""Treadle behind the `onnx.backend` interface. Only this module needs the `onnx` package."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from treadle.errors import InputError, ModelError
from treadle.model import Model, compile

__all__ = ["TreadleBackend", "TreadleRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class TreadleRep(BackendRep):
    """A compiled model, which takes its inputs by position or by name."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._output_names = [info.name for info in model.outputs]
        self._outputs = namedtupledict("Outputs", self._output_names)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs in the model's order, also indexed by name. `kwargs` go to `Model.run`."""
        outputs = self.model.run(_by_name(inputs, [info.name for info in self.model.inputs]), **kwargs)
        return self._outputs(*(outputs[name] for name in self._output_names))


class TreadleBackend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> TreadleRep:
        """Compiles the model. `kwargs` go to `treadle.compile`."""
        if not cls.supports_device(device):
            raise ModelError(f'the backend has no device "{device}"; use "CPU"')
        return TreadleRep(compile(model, **kwargs))

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Runs one node on tensors, at the newest opset unless `opset_version` gives another."""
        given = _by_name(inputs, [name for name in node.input if name])
        arrays = {name: np.asarray(value) for name, value in given.items()}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        model = helper.make_model(helper.make_graph([node], node.op_type, declared, outputs))
        if "opset_version" in kwargs:
            model.opset_import.append(helper.make_opsetid(node.domain, kwargs.pop("opset_version")))
        return cls.prepare(model, device, **kwargs).run(arrays)


def _by_name(inputs: Any, names: list[str]) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    values = inputs if isinstance(inputs, Sequence) else [inputs]
    if len(values) > len(names):
        raise InputError(f"got {len(values)} inputs, but the model has {len(names)}: {', '.join(names)}")
    return dict(zip(names, values, strict=False))


is_compatible = TreadleBackend.is_compatible
prepare = TreadleBackend.prepare
run_model = TreadleBackend.run_model
run_node = TreadleBackend.run_node
supports_device = TreadleBackend.supports_device
