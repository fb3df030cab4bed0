"""Making a model in code instead of importing it."""

import copy
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from treadle import _core
from treadle.errors import ModelError
from treadle.registry import Registry
from treadle.values import as_array, as_attribute, as_results

Body = Callable[..., object]
"""Adds the nodes of a branch or a loop, and returns its result or a tuple or list of them."""


class _Scope:
    """A graph being built. Two bodies in turn may have their native builders at one address, but not one of these."""

    def __init__(self, builder: _core.Builder) -> None:
        self.builder = builder


class Value:
    """An input, a constant or a node's output. It may be used in the graph that made it and in those inside that."""

    def __init__(self, handle: object, scope: _Scope) -> None:
        self._handle = handle
        self._scope = scope


class GraphBuilder:
    """Builds a graph for `compile`. Operators have the form of the newest ONNX opset.

    Wherever a value is wanted, an array becomes a constant. So do Python's numbers and lists, as int64 or float32.
    """

    def __init__(self, registry: Registry | None = None) -> None:
        self._registry = copy.copy(registry) if registry else Registry()
        self._native = _core.GraphBuilder(self._registry._native)
        # The main graph, then each body that is being built.
        self._scopes = [_Scope(self._native)]
        self._counts: Counter[str] = Counter()

    def input(self, name: str, dtype: DTypeLike, shape: Iterable[int | str | None] | None = None) -> Value:
        """Adds an input of the model. A dimension is a size, a name or None; with no shape, any rank will do."""
        sizes = None if shape is None else [_dimension(size) for size in shape]
        return Value(self._native.input(name, np.dtype(dtype), sizes), self._scopes[0])

    def output(self, name: str, value: object) -> None:
        """Makes a value an output of the model."""
        if len(self._scopes) > 1:
            raise ModelError("a branch or a loop's body returns its results; only the main graph has named outputs")
        self._native.output(name, self._handle(value))

    def constant(self, value: object) -> Value:
        """Adds a constant. Python's floats become float32."""
        array = as_array(value)
        if array.dtype == np.float64 and not hasattr(value, "dtype"):
            array = array.astype(np.float32)
        return Value(self._scopes[-1].builder.constant(array), self._scopes[-1])

    def add(self, op: str, *inputs: object, name: str | None = None, **attributes: Any) -> Value:
        """Adds a node with one output. Keywords are attributes, and an absent optional input is None.

        Errors and `pins` know the node by `name`.
        """
        return self.add_node(op, *inputs, outputs=1, name=name, **attributes)[0]

    def add_node(
        self, op: str, *inputs: object, outputs: int, name: str | None = None, **attributes: Any
    ) -> list[Value]:
        """As `add`, with any number of outputs."""
        handles = [None if value is None else self._handle(value) for value in inputs]
        values = {key: as_attribute(value) for key, value in attributes.items()}
        return self._values(self._builder_of(op, name).add_node(op, handles, values, outputs))

    def add_if(self, condition: object, then_branch: Body, else_branch: Body, name: str | None = None) -> list[Value]:
        """Runs one of two branches, each a function that adds nodes and returns its results.

        A condition of one element is true when that is not zero; any other is true when it has elements.
        """
        handle = self._handle(condition)
        return self._values(
            self._builder_of("If", name).add_if(handle, self._body(then_branch), self._body(else_branch))
        )

    def add_case(self, index: object, branches: Sequence[Body], name: str | None = None) -> list[Value]:
        """Runs the branch at an int32 or int64 index. Any index outside the list picks the last."""
        handle = self._handle(index)
        return self._values(
            self._builder_of("Case", name).add_case(handle, [self._body(branch) for branch in branches])
        )

    def add_while(self, initial: Sequence[object], condition: Body, body: Body, name: str | None = None) -> list[Value]:
        """A loop. Both functions take the carried values; `body` returns the next ones, whose shapes may differ."""
        handles = [self._handle(value) for value in initial]
        return self._values(self._builder_of("While", name).add_while(handles, self._body(condition), self._body(body)))

    def _builder_of(self, op: str, name: str | None) -> _core.Builder:
        """The builder of the graph in hand, set to name its next node."""
        self._counts[op] += 1
        builder = self._scopes[-1].builder
        builder.name_next_node(name or f"{op}_{self._counts[op]}", op)
        return builder

    def _handle(self, value: object) -> object:
        if not isinstance(value, Value):
            return self.constant(value)._handle
        if value._scope not in self._scopes:
            raise ModelError("this value belongs to another builder, or to a branch or loop that must return it")
        return value._handle

    def _values(self, handles: list[object]) -> list[Value]:
        return [Value(handle, self._scopes[-1]) for handle in handles]

    def _body(self, function: Body) -> "_core.Body":
        def build(builder: _core.Builder, parameters: list[object]) -> list[object]:
            self._scopes.append(_Scope(builder))
            try:
                results = function(*self._values(parameters))
                return [self._handle(result) for result in as_results(results)]
            finally:
                self._scopes.pop()

        return build


def _dimension(size: int | str | None) -> int | str:
    return size if isinstance(size, str) else -1 if size is None else operator.index(size)
