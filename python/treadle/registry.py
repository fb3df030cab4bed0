"""The operators and engines that `compile` and `load` may use."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypedDict

from numpy.typing import DTypeLike

from treadle import _core
from treadle.errors import Error
from treadle.operators import Operator, ShapeFunction
from treadle.paths import Path, path_text


class EngineStatus(TypedDict):
    """A dict from `Registry.engines`."""

    name: str
    available: bool
    reason: str
    """Why it is not available; otherwise empty."""


class Registry:
    """The built-in operators and engines, and those added. A model keeps what the registry held when it was made."""

    def __init__(self) -> None:
        self._native = _core.Registry()
        # Each change as a method of the native registry and its arguments. A pickle repeats them.
        self._changes: list[tuple[str, tuple[Any, ...]]] = []

    def add_operator(
        self,
        name: str,
        function: Callable[..., object],
        *,
        shapes: ShapeFunction | None = None,
        ranges: ShapeFunction | None = None,
        output_dtypes: Iterable[DTypeLike | None] = (None,),
        value_dependent: Iterable[str] = (),
        pure: bool = True,
    ) -> None:
        """Adds an operator that a NumPy function computes. It needs `shapes`, `ranges` or both.

        Args:
            name: "domain.Type" for an ONNX node of that domain and type.
            function: its positional parameters are the inputs, optional if they have a default, and its keyword-only
                ones are the attributes. It returns an array, or a tuple of them.
            shapes: sets the `shape` of each output of a `NodeDescriptor`, once the inputs' shapes are known. It is
                called again only when an input's shape or declared value changes.
            ranges: sets each output's `min_shape` and `max_shape` from those of the inputs, which gives the model a
                memory bound. With this alone, `function` may return any shapes within them.
            output_dtypes: one for each output; None is that of the first input.
            value_dependent: the parameters whose data `shapes` or `ranges` reads, with `NodeDescriptor.data`.
            pure: False if the function is random or has effects, so that each node runs every time.
        """
        operator = Operator(name, function, shapes, ranges, output_dtypes, value_dependent, pure)
        self._change("add_operator", (operator,))

    def load_plugin(self, path: Path) -> None:
        """Loads a shared library, which adds its operators, passes and engines."""
        self._change("load_plugin", (path_text(os.path.abspath(path)),))

    def set_engine_options(self, engine: str, options: Mapping[str, object]) -> None:
        """Sets the options that an engine is initialised with."""
        self._change("set_engine_options", (engine, {key: str(value) for key, value in options.items()}))

    def engines(self) -> list[EngineStatus]:
        """An `EngineStatus` for each engine: whether it can work on this machine with its options."""
        return [self._status(name) for name in self._native.engine_names()]

    def operators(self) -> list[str]:
        """The names of all operators, sorted."""
        return self._native.operator_names()

    def __copy__(self) -> "Registry":
        copy = Registry()
        copy._native = self._native.copy()
        copy._changes = list(self._changes)
        return copy

    def __reduce__(self) -> tuple[Any, ...]:
        return Registry, (), self._changes

    def __setstate__(self, changes: list[tuple[str, tuple[Any, ...]]]) -> None:
        for method, arguments in changes:
            self._change(method, arguments)

    def _change(self, method: str, arguments: tuple[Any, ...]) -> None:
        getattr(self._native, method)(*arguments)
        self._changes.append((method, arguments))

    def _status(self, name: str) -> EngineStatus:
        try:
            self._native.try_engine(name)
        except Error as error:
            return {"name": name, "available": False, "reason": str(error)}
        return {"name": name, "available": True, "reason": ""}
