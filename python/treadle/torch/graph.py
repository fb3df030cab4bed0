"""Decides, call by call, whether a graph that PyTorch has captured runs on Treadle, and on which compiled model."""

import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

from treadle.errors import InputError
from treadle.torch.arguments import Arguments
from treadle.torch.export import ExportedGraph
from treadle.torch.weights import Weights

# Each takes seconds to make, so a graph whose weights or plain numbers keep changing is better left to PyTorch.
MAX_EXPORTS = 8


class FallbackWarning(UserWarning):
    """A graph runs in eager PyTorch instead of on Treadle. The message says why."""


def backend(graph: torch.fx.GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
    """What `torch.compile(module, backend="treadle")` calls for each graph that it captures."""
    tensors = [value for value in example_inputs if isinstance(value, torch.Tensor)]
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return _fall_back(graph, "it needs gradients; call it under torch.no_grad() or torch.inference_mode()")
    if any(tensor.device.type != "cpu" for tensor in tensors) or torch.is_autocast_enabled("cpu"):
        return _fall_back(graph, "only tensors on the CPU, without autocast, are supported")
    return _CapturedGraph(graph, Arguments(graph, example_inputs)).call


class _CapturedGraph:
    """PyTorch passes weights as arguments, and uses one graph for all modules of a class. Each set gets a model."""

    def __init__(self, graph: torch.fx.GraphModule, arguments: Arguments) -> None:
        self._graph, self._arguments = graph, arguments
        self._models: dict[object, tuple[ExportedGraph, Weights]] = {}
        self._exports = 0
        self._is_eager = False
        self._lock = threading.Lock()

    def call(self, *values: Any) -> Any:
        if self._is_eager:
            return self._graph(*values)
        key = self._arguments.key(values)
        if (model := self._current_model(key)) is None:
            with self._lock:
                if (model := self._current_model(key)) is None:
                    return self._graph(*values) if self._is_eager else self._first_call(key, values)
        try:
            return model.run(values)
        except InputError:
            # The export fixed a size that PyTorch leaves free, or the input is wrong, which PyTorch says best.
            results = self._graph(*values)
            warnings.warn("Treadle leaves a call to PyTorch: its shapes do not fit the export", FallbackWarning, 2)
            return results

    def _current_model(self, key: object) -> ExportedGraph | None:
        entry = self._models.get(key)
        return None if entry is None or entry[1].have_changed() else entry[0]

    def _first_call(self, key: object, values: Sequence[Any]) -> Any:
        """Answers eagerly, which shows what the graph does besides computing, and what the model must compute."""
        tensors = [value for value in values if isinstance(value, torch.Tensor)]
        fed = [(values[position], values[position].clone()) for position in self._arguments.fed]
        self._models.pop(key, None)
        weights = Weights([values[position] for position in self._arguments.weights])
        random_state = torch.get_rng_state()
        results = self._graph(*values)
        storages = {tensor.untyped_storage().data_ptr() for tensor in tensors} - {0}
        try:
            if self._exports == MAX_EXPORTS:
                raise ValueError(f"its weights or plain numbers have changed {MAX_EXPORTS} times")
            if self._arguments.key(values) != key or weights.have_changed() or not all(_is_same(*pair) for pair in fed):
                raise ValueError("it changes its inputs or its module's buffers")
            if any(torch.is_tensor(each) and each.untyped_storage().data_ptr() in storages for each in results):
                raise ValueError("it returns an input, or a view of one")
            if not torch.equal(random_state, torch.get_rng_state()):
                raise ValueError("it draws random numbers; call eval() on a module with dropout")
            self._models[key] = ExportedGraph(self._graph, self._arguments, values, results), weights
            self._exports += 1
        except Exception as error:  # The exporters have no one base class for what they cannot do.
            self._is_eager = True
            self._models.clear()
            _fall_back(self._graph, str(error))
        return results


def _is_same(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first.shape == second.shape and bool(((first == second) | ((first != first) & (second != second))).all())


def _fall_back(graph: torch.fx.GraphModule, reason: str) -> Callable[..., Any]:
    warnings.warn(f"Treadle leaves a graph to PyTorch: {reason}", FallbackWarning, stacklevel=2)
    return graph  # type: ignore[no-any-return]
