"""Operators written in Python: what their shape functions see, and how the extension calls them."""

import inspect
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from treadle.errors import KernelError, ModelError
from treadle.values import Array, as_results

_NO_LIMIT = 2**63 - 1


@dataclass(slots=True)
class TensorDescriptor:
    """An input, with all members set, or an output, whose `dtype` alone is set."""

    dtype: np.dtype[Any]
    shape: Sequence[int] = None  # type: ignore[assignment]
    """Has -1 where a range holds more than one size."""
    min_shape: Sequence[int] = None  # type: ignore[assignment]
    max_shape: Sequence[int] = None  # type: ignore[assignment]
    """A size without a limit is 2**63 - 1, and any larger one counts as that."""


@dataclass(slots=True)
class NodeDescriptor:
    """A node, as a shape or range function sees it. It is made anew for each call."""

    attributes: dict[str, Any]
    inputs: list[TensorDescriptor]
    """In the order of the function's parameters, with None for an absent optional input."""
    outputs: list[TensorDescriptor]
    _data: dict[int, Array]

    def data(self, index: int) -> Array:
        """The data of an input that is present and declared value-dependent."""
        if index not in self._data:
            raise ModelError(f"its shape function reads input {index}, which is absent or not in `value_dependent`")
        return self._data[index]


ShapeFunction = Callable[[NodeDescriptor], object]
Sizes = list[int] | None


class Operator:
    """What `Registry.add_operator` was given, in the form that the extension reads."""

    def __init__(
        self,
        name: str,
        function: Callable[..., object],
        shapes: ShapeFunction | None,
        ranges: ShapeFunction | None,
        output_dtypes: Iterable[DTypeLike | None],
        value_dependent: Iterable[str],
        pure: bool,
    ) -> None:
        self.name, self.shapes, self.ranges, self.pure = name, shapes, ranges, pure
        self.output_dtypes = [None if dtype is None else np.dtype(dtype) for dtype in output_dtypes]
        self._function = function
        parameters = inspect.signature(function).parameters.values()
        self._inputs = [each for each in parameters if each.kind not in (each.KEYWORD_ONLY, each.VAR_KEYWORD)]
        self._attributes = inspect.Signature([each for each in parameters if each not in self._inputs])
        read = {value_dependent} if isinstance(value_dependent, str) else set(value_dependent)
        if unknown := read - {each.name for each in self._inputs}:
            raise ModelError(f"value_dependent: the function of {name} has no input {min(unknown)!r}")
        self.slots = [(each.name, _arity(each), each.name in read) for each in self._inputs]

    def describe(
        self,
        function: ShapeFunction,
        attributes: dict[str, Any],
        inputs: list[tuple[Any, ...] | None],
        output_dtypes: list[np.dtype[Any]],
        data: dict[int, Array],
    ) -> list[tuple[Sizes, Sizes, Sizes]]:
        """Calls a shape or range function, and gives each output's shape, min and max."""
        described: list[Any] = [each and TensorDescriptor(*each) for each in inputs]
        outputs = [TensorDescriptor(dtype) for dtype in output_dtypes]
        node = NodeDescriptor(self._with_defaults(attributes), described, outputs, data)
        function(node)
        if len(node.inputs) != len(inputs):
            raise ModelError(f"its shape function left {len(node.inputs)} inputs, but the node has {len(inputs)}")
        return [(_sizes(each.shape), _sizes(each.min_shape), _sizes(each.max_shape)) for each in node.outputs]

    def compute(
        self, attributes: dict[str, Any], inputs: list[Array | None], dtypes: list[np.dtype[Any]]
    ) -> list[Array]:
        defaults = [each.default for each in self._inputs]
        arguments = [defaults[index] if array is None else array for index, array in enumerate(inputs)]
        results = as_results(self._function(*arguments, **self._with_defaults(attributes)))
        if len(results) != len(dtypes):
            raise KernelError(f"its function returned {len(results)} arrays, but the node has {len(dtypes)} outputs")
        try:
            return [
                np.asarray(each).astype(to, casting="same_kind", copy=False)
                for each, to in zip(results, dtypes, strict=True)
            ]
        except TypeError as error:
            raise KernelError(f"its function returned the wrong element type: {error}") from None

    def _with_defaults(self, attributes: dict[str, Any]) -> dict[str, Any]:
        try:
            bound = self._attributes.bind(**attributes)
        except TypeError as error:
            raise ModelError(f"its attributes do not fit its function: {error}") from None
        bound.apply_defaults()
        return dict(bound.kwargs)


def _arity(parameter: inspect.Parameter) -> int:
    """The number of its `Slot::Arity`: required, optional or variadic."""
    return 2 if parameter.kind == parameter.VAR_POSITIONAL else 0 if parameter.default is parameter.empty else 1


def _sizes(shape: Sequence[int] | None) -> Sizes:
    try:
        return None if shape is None else [max(-_NO_LIMIT, min(operator.index(size), _NO_LIMIT)) for size in shape]
    except TypeError:
        raise ModelError(f"its shape function gave {shape!r}, which is not a list of integers") from None
